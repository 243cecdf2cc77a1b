#include "ops/pytorch.h"

#include <omp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "ops/check.h"

#define LINE 64
#define NAP_MS 12 /* longer than a tick, at which Linux updates the clock of a running thread */
#define MOST_NAPS 200

struct pytorch {
    pid_t pid;
    clockid_t cpu_clock;
    int threads;
    FILE *requests, *replies, *shared;
    char formulation[LINE];
};

static void become_driver(const char *python, const int requests[2], const int replies[2]) {
    dup2(requests[0], STDIN_FILENO);
    dup2(replies[1], STDOUT_FILENO);
    close(requests[1]);
    close(replies[0]);
    /* Otherwise glibc maps each large temporary anew, and PyTorch's time goes to page faults. */
    setenv("MALLOC_MMAP_MAX_", "0", 0);
    setenv("MALLOC_TRIM_THRESHOLD_", "68719476736", 0);
    /* Huge pages for large tensors, as allocate() gives ours. */
    setenv("THP_MEM_ALLOC_ENABLE", "1", 0);
    execlp(python, python, "-B", PYTORCH_DRIVER, (char *)NULL);
    perror(python);
    _exit(1);
}

pytorch *pytorch_start(const char *python, int threads) {
    if (omp_get_proc_bind() != omp_proc_bind_false)
        die("unset OMP_PROC_BIND and OMP_PLACES: PyTorch would inherit the place of one thread");
    pytorch *peer = allocate(1, sizeof *peer);
    int requests[2], replies[2];
    peer->threads = threads;
    peer->shared = tmpfile();
    if (!peer->shared || pipe(requests) != 0 || pipe(replies) != 0)
        die("cannot open a temporary file and pipes for PyTorch");
    peer->pid = fork();
    if (peer->pid == 0)
        become_driver(python, requests, replies);
    close(requests[0]);
    close(replies[1]);
    peer->requests = fdopen(requests[1], "w");
    peer->replies = fdopen(replies[0], "r");
    if (peer->pid < 0 || !peer->requests || !peer->replies ||
        clock_getcpuclockid(peer->pid, &peer->cpu_clock) != 0)
        die("cannot start %s", python);
    /* A child that has died shows as a missing reply. */
    signal(SIGPIPE, SIG_IGN);
    return peer;
}

void pytorch_stop(pytorch *peer) {
    fclose(peer->requests);
    waitpid(peer->pid, NULL, 0);
    fclose(peer->replies);
    fclose(peer->shared);
    free(peer);
}

static double cpu_ms(clockid_t clock) {
    struct timespec time = {0};
    clock_gettime(clock, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

/* OpenMP's threads spin for a while after their work, on the cores that the other side needs. */
static void wait_until_idle(clockid_t clock) {
    for (int nap = 0; nap < MOST_NAPS; nap++) {
        double before = cpu_ms(clock);
        nanosleep(&(struct timespec){.tv_nsec = NAP_MS * 1000000L}, NULL);
        if (cpu_ms(clock) - before < NAP_MS / 10.0)
            return;
    }
    die("idle threads keep spinning; unset OMP_WAIT_POLICY and GOMP_SPINCOUNT");
}

/* Ends the request's line. */
static void await_reply(pytorch *peer, char reply[LINE]) {
    wait_until_idle(CLOCK_PROCESS_CPUTIME_ID);
    fputs("\n", peer->requests);
    fflush(peer->requests);
    if (!fgets(reply, LINE, peer->replies))
        die("the PyTorch process has failed");
    reply[strcspn(reply, "\n")] = 0;
    wait_until_idle(peer->cpu_clock);
}

static void share_tensors(pytorch *peer, const char *key, const operands *data, int first) {
    fprintf(peer->requests, ", \"%s\": [", key);
    for (int i = first; i < data->count; i++) {
        const moe_tensor *tensor = &data->tensors[i];
        long offset = (ftell(peer->shared) + LINE - 1) / LINE * LINE;
        if (fseek(peer->shared, offset, SEEK_SET) != 0 ||
            fwrite(tensor->data, byte_count(tensor), 1, peer->shared) != 1 ||
            fflush(peer->shared) != 0)
            die("cannot write %zu bytes to a temporary file", byte_count(tensor));
        fprintf(peer->requests, "%s[\"%s\", %ld, [", i > first ? ", " : "",
                moe_dtype_name(tensor->dtype), offset);
        for (int axis = 0; axis < tensor->ndim; axis++)
            fprintf(peer->requests, "%s%lld", axis ? ", " : "", (long long)tensor->shape[axis]);
        fputs("]]", peer->requests);
    }
    fputs("]", peer->requests);
}

const char *pytorch_load(pytorch *peer, const op_workload *workload, const operands *data,
                         const operands *result) {
    fprintf(peer->requests,
            "{\"name\": \"%s\", \"threads\": %d, \"turn_ms\": %d, \"tolerance\": %g, "
            "\"stray_rows\": %g, \"file\": %d",
            workload->name, peer->threads, TURN_MS, workload->tolerance, STRAY_ROWS,
            fileno(peer->shared));
    rewind(peer->shared);
    share_tensors(peer, "operands", data, 0);
    share_tensors(peer, "results", result, result->first_output);
    fputs("}", peer->requests);
    await_reply(peer, peer->formulation);
    /* The child has its copies, and the disk must not be busy during the rounds. */
    if (ftruncate(fileno(peer->shared), 0) != 0)
        die("cannot empty a temporary file");
    return peer->formulation;
}

double pytorch_turn(pytorch *peer) {
    char reply[LINE];
    await_reply(peer, reply);
    return strtod(reply, NULL);
}
