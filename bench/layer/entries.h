/* The contenders of a run, each with the result that it must reproduce. */
#ifndef BENCH_ENTRIES_H
#define BENCH_ENTRIES_H

#include "common/helpers.h"
#include "layer/workload.h"

typedef struct entry {
    char library[16], format[16], variant[32];
    contender *contender;
    bool float_weights;
    float *expected; /* the reference backend's output for the probe token */
    double tolerance;
    double pack_rate; /* GB/s of the original weights, allocation included; 0: not packed by us */
} entry;

typedef struct entry_setup {
    const layer_shape *shape;
    moe_context *ctx, *reference;
    const batch *probe; /* one token; NULL: no result will be checked */
} entry_setup;

/* These fill in the rest of an entry whose names are set. A peer may lack the format. */
void set_up_moeops(entry *e, const entry_setup *setup);
bool set_up_peer(entry *e, const entry_setup *setup);

moe_layer_args layer_args(const moe_experts *experts, const layer_shape *shape, const batch *input,
                          float *out);

/* Runs the probe token through a bank on the reference backend. */
float *expected_output(const entry_setup *setup, const moe_expert_bank *bank);

#endif
