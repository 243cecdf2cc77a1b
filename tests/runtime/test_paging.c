/* A layer whose weights are a mapped file that is not in memory. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/support.h"

enum {
    EXPERTS = 24,
    SIDE = 512,
    EXPERT_BYTES = SIDE * SIDE / 32 * 18 /* of a Q4_0 matrix */
};

static int64_t resident_bytes(void *memory, size_t bytes) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    int64_t total = 0;
    for (size_t at = 0; at < bytes; at += page)
        total += moe_is_resident((char *)memory + at) ? (int64_t)page : 0;
    return total;
}

static const moe_experts *experts_of(moe_weight weight, bool apart) {
    moe_expert_bank banks[EXPERTS];
    for (int e = 0; e < (apart ? EXPERTS : 1); e++) {
        moe_weight own = weight;
        own.data = slice(weight.data, e, apart ? 1 : EXPERTS);
        banks[e] = (moe_expert_bank){.gate = own, .up = own, .down = own};
    }
    return make_experts((moe_experts_desc){.banks = banks, .bank_count = apart ? EXPERTS : 1});
}

static void read_one_token(bool apart) {
    const moe_weight weight = random_weight(kind_of(MOE_FORMAT_Q4_0), PLAIN, EXPERTS, SIDE, SIDE);
    const size_t bytes = (size_t)EXPERTS * EXPERT_BYTES;
    char path[] = "experts-XXXXXX";
    const int file = mkstemp(path);
    unlink(path);
    assert_int_equal(write(file, weight.data.data, bytes), bytes);
    fdatasync(file);
    moe_weight mapped = weight;
    void *memory = mapped.data.data = mmap(NULL, bytes, PROT_READ, MAP_SHARED, file, 0);
    moe_context *ctx;
    assert_ok(NULL, moe_context_create(NULL, &ctx));
    moe_layer_args a = {experts_of(weight, apart), gaussian(TENSOR(MOE_F32, 1, SIDE), 1),
                        filled(TENSOR(MOE_I32, 1, 3), VALUES(3, 20, 11)),
                        .out = TENSOR(MOE_F32, 1, SIDE)};
    assert_ok(ctx, moe_layer(ctx, &a));
    const moe_tensor wanted = copy_of(a.out);
    a.experts = experts_of(mapped, apart);

    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    const bool cold = resident_bytes(memory, bytes) == 0;
    /* The last expert is there, and so goes first. */
    moe_ask_for_pages((char *)memory + (size_t)20 * EXPERT_BYTES, EXPERT_BYTES);
    assert_int_equal(*((volatile char *)memory + (size_t)20 * EXPERT_BYTES),
                     ((char *)weight.data.data)[(size_t)20 * EXPERT_BYTES]);
    assert_ok(ctx, moe_layer(ctx, &a));
    const int64_t read = resident_bytes(memory, bytes);
    moe_context_destroy(ctx);
    munmap(memory, bytes);
    close(file);
    assert_true(same_bits(a.out, wanted));
    if (!cold || sysconf(_SC_PAGESIZE) > 4096 || getenv("QEMU_CPU"))
        skip(); /* as on tmpfs; and qemu drops the advice to fetch */
    assert_in_range(read, 3 * EXPERT_BYTES, 3 * EXPERT_BYTES * 11 / 10);
}

static void a_token_reads_only_its_experts(void) {
    read_one_token(false);
    read_one_token(true);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_token_reads_only_its_experts)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
