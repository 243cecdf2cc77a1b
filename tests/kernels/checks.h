/* The kernel harness. Each entry of moe_kernels has a row in one of this folder's tables, which
 * says who installs it and how to check it. A check also marks the call that --bench times. */
#ifndef MOE_TESTS_KERNELS_CHECKS_H
#define MOE_TESTS_KERNELS_CHECKS_H

#include "support/support.h"

/* The layers that install kernels. Each overrides those before it. */
enum {
    PORTABLE = 1 << 0,
    NEON = 1 << 1,
    WITH_I8MM = 1 << 2,
    AVX2 = 1 << 3,
    AVXVNNI = 1 << 4,
    AVX512F = 1 << 5,
    AVX512 = 1 << 6,
    WITH_VBMI = 1 << 7,
    WITH_BF16 = 1 << 8,
    VECTOR = NEON | AVX2 | AVX512,
    FLOAT = NEON | AVX2 | AVX512F, /* for the kernels that gain nothing by VNNI */
    DOT = VECTOR | AVXVNNI,        /* those with an integer dot product of their own */
};

typedef struct kernel {
    const char *name;
    size_t offset; /* in moe_kernels */
    unsigned bytes;
    int layers; /* those that install their own */
    void (*check)(const moe_kernels *kernels, unsigned variant);
    unsigned variant; /* such as the dtype */
} kernel;

/* The first three fields of a row. */
#define ENTRY(member) #member, offsetof(moe_kernels, member), sizeof(((moe_kernels *)0)->member)

/* Each table ends with a row whose name is NULL. */
extern const kernel row_kernels[], codebook_kernels[], route_kernels[], scatter_kernels[],
    kv_kernels[], attention_kernels[], matmul_kernels[];

/* The rows of all the tables; NULL past the last. */
const kernel *kernel_at(int index);

/* A backend, as it is on a CPU with some of its optional features. */
typedef struct level {
    const char *name, *backend;
    moe_cpu_features optional;
    int layers;
} level;

/* The levels that can run here; NULL past the last. */
const level *level_at(int index);
moe_kernels kernels_of(const level *at);

/* Whether it is the first level to have this kernel's code, which the later ones inherit. */
bool introduces(const level *at, const kernel *entry);

void each_level_has_its_kernels(void);
void no_kernel_is_unknown(void);
void no_level_is_unknown(void);
void each_packing_fits_its_encoding(void);
void misfit_packings_are_noticed(void);

/* Lengths that reach every tail, or just one when timing. Each frees the last one's memory. */
int64_t next_length(int64_t previous);

/* Prints the time of each TIMED call from now on, under this title. */
void start_timing(const char *title);
bool is_timing(void);
bool repeats_call(const char *label, int64_t elements);

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared */
#define FOR_EACH_LENGTH(n) for (int64_t n = 0; (n = next_length(n));)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Repeats the statement that follows when timing, and otherwise skips it. */
#define TIMED(label, elements) while (repeats_call(label, elements))

/* Element i of `got` is within `slack` of that value, or both are NaN. */
void assert_near(moe_tensor got, int64_t i, double wanted, double slack);

/* The relative error of one rounding to F32, F16 or BF16. */
double rounding_of(moe_dtype dtype);

/* F32 [n]: ordinary values, ties for every narrower dtype, any bits, zeros, infinities and NaN. */
moe_tensor awkward_floats(int64_t n);

/* By the reference. */
moe_tensor converted(moe_tensor t, moe_dtype dtype);

#endif
