/* Free memory, CPU quotas, cores and nodes, on folders of made-up files. */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "runtime/limits.h"
#include "support/support.h"

static char root[64];

static void put(const char *name, const char *text) {
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

/* The machine has 1000 KiB to spare. */
static void begin(const char *groups, const char *mounts) {
    snprintf(root, sizeof root, "machine-XXXXXX");
    assert_non_null(mkdtemp(root));
    put("proc/meminfo", "MemTotal:  9000 kB\nMemFree:  10 kB\nMemAvailable:  1000 kB\n");
    put("proc/self/cgroup", groups);
    put("proc/self/mountinfo", mounts);
    assert_int_equal(moe_free_memory(root), 1024000);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void end(void) {
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

static void version_2_in_a_slice(void) {
    begin("0::/user.slice/app.scope\n",
          "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
          "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    put("sys/fs/cgroup/user.slice/app.scope/memory.max", "900000\n");
    put("sys/fs/cgroup/user.slice/app.scope/memory.high", "max\n");
    assert_int_equal(moe_free_memory(root), 900000);
    put("sys/fs/cgroup/user.slice/app.scope/memory.high", "800000\n");
    assert_int_equal(moe_free_memory(root), 800000);
    put("sys/fs/cgroup/user.slice/memory.max", "700000\n");
    assert_int_equal(moe_free_memory(root), 700000);
    /* 600000 are in use, of which 150000 can be dropped. Shared memory cannot. */
    put("sys/fs/cgroup/user.slice/memory.current", "600000\n");
    put("sys/fs/cgroup/user.slice/memory.stat",
        "anon 400000\nfile 200000\nshmem 50000\ninactive_file 100000\nactive_file 50000\n");
    assert_int_equal(moe_free_memory(root), 700000 - 450000);
    put("sys/fs/cgroup/user.slice/memory.high", "100000\n");
    assert_int_equal(moe_free_memory(root), 0);
    end();
}

static void version_2_in_a_container(void) {
    begin("0::/\n", "30 22 0:26 / /sys/fs/cgroup ro - cgroup2 cgroup rw\n");
    put("sys/fs/cgroup/memory.max", "500000\n");
    assert_int_equal(moe_free_memory(root), 500000);
    end();
}

/* The mount starts at the container's own group. */
static void version_1_in_a_container(void) {
    begin("5:cpu,cpuacct:/other\n4:blkio,memory:/docker/c0ffee/job\n0::/\n",
          "31 22 0:27 /other /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
          "32 22 0:28 /docker/c0ffee /mnt/memory ro - cgroup cgroup rw,blkio,memory\n");
    put("sys/fs/cgroup/cpu/memory.limit_in_bytes", "1\n");
    put("mnt/memory/job/memory.limit_in_bytes", "9223372036854771712\n");
    assert_int_equal(moe_free_memory(root), 1024000);
    put("mnt/memory/memory.limit_in_bytes", "600000\n");
    put("mnt/memory/memory.usage_in_bytes", "300000\n");
    put("mnt/memory/memory.stat",
        "inactive_file 7\ntotal_inactive_file 20000\ntotal_active_file 30000\n");
    assert_int_equal(moe_free_memory(root), 600000 - 250000);
    put("mnt/memory/job/memory.limit_in_bytes", "200000\n");
    assert_int_equal(moe_free_memory(root), 200000);
    end();
}

static void strict_overcommit_limits_the_address_space(void) {
    begin("", "");
    put("proc/sys/vm/overcommit_memory", "2\n");
    assert_true(moe_is_address_space_limited(root));
    end();
}

static moe_machine machine_with(int first_cpu, int end) {
    bool allowed[MOE_MOST_CPUS] = {0};
    for (int cpu = first_cpu; cpu < end; cpu++)
        allowed[cpu] = true;
    moe_machine machine;
    moe_read_machine(root, allowed, &machine);
    return machine;
}

/* Four cores, whose second threads are CPUs 4 to 7. Nodes 0 and 2 have two each, and node 3 none.
 */
static void put_two_sockets(void) {
    for (int cpu = 0; cpu < 8; cpu++) {
        char name[80], siblings[16];
        snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
                 cpu);
        snprintf(siblings, sizeof siblings, "%d,%d\n", cpu % 4, cpu % 4 + 4);
        put(name, siblings);
    }
    put("sys/devices/system/node/has_memory", "0,2-3\n");
    put("sys/devices/system/node/node0/cpulist", "0-1,4-5\n");
    put("sys/devices/system/node/node2/cpulist", "2-3,6-7\n");
    put("sys/devices/system/node/node3/cpulist", "\n");
}

static void cores_and_homes_are_those_of_the_allowed_cpus(void) {
    begin("", "");
    assert_int_equal(machine_with(0, 8).cores, 8);
    assert_int_equal(machine_with(0, 8).homes, 1);
    put_two_sockets();
    const moe_machine all = machine_with(0, 8), second = machine_with(6, 8);
    assert_true(all.cpus == 8 && all.cores == 4 && all.homes == 2 && all.nodes[1] == 2);
    assert_memory_equal(all.home_of_cpu, "\0\0\1\1\0\0\1\1", 8);
    assert_true(second.cpus == 2 && second.cores == 2 && second.homes == 1);
    end();
}

static void a_quota_of_either_version_limits_the_cores(void) {
    begin("0::/a/b\n4:cpu,cpuacct:/c\n", "30 25 0:26 / /two rw - cgroup2 cgroup2 rw\n"
                                         "31 25 0:27 / /one rw - cgroup cgroup rw,cpu,cpuacct\n");
    put_two_sockets();
    put("two/a/b/cpu.max", "max 100000\n");
    put("one/c/cpu.cfs_quota_us", "-1\n");
    put("one/c/cpu.cfs_period_us", "50000\n");
    assert_int_equal(machine_with(0, 8).cores, 4);
    put("two/a/cpu.max", "250000 100000\n"); /* 2.5 CPUs */
    assert_int_equal(machine_with(0, 8).cores, 3);
    put("one/c/cpu.cfs_quota_us", "100000\n");
    assert_int_equal(machine_with(0, 8).cores, 2);
    put("one/c/cpu.cfs_quota_us", "1000\n");
    assert_int_equal(machine_with(0, 8).cores, 1);
    end();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(version_2_in_a_slice),
        TEST(version_2_in_a_container),
        TEST(version_1_in_a_container),
        TEST(strict_overcommit_limits_the_address_space),
        TEST(cores_and_homes_are_those_of_the_allowed_cpus),
        TEST(a_quota_of_either_version_limits_the_cores),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
