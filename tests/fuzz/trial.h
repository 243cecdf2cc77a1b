/* One call of one op: it is drawn valid, then perhaps spoiled, then judged on every backend. */
#ifndef MOE_FUZZ_TRIAL_H
#define MOE_FUZZ_TRIAL_H

#include "fuzz/input.h"

typedef enum role {
    READ,
    MOVED,    /* an output with the reference's bits, whatever the values */
    COMPUTED, /* an output within the bound of the reference's, if the values are tame */
    RANKED,   /* like MOVED if the values are tame, except that one token may meet a near-tie */
    ROUNDED,  /* an output in which backends may differ by a step */
} role;

typedef struct operand {
    moe_tensor *tensor; /* in the arguments; it may be absent */
    role role;
    char *memory; /* what the tensor was given, which a spoiled one may no longer describe */
    size_t bytes;
} operand;

typedef struct trial {
    const test_op *op;
    void *args;
    operand operands[96];
    operand *packed[6]; /* those that were drawn as a packed weight's data */
    void *integers[36]; /* the 32-bit integers and enums in the arguments */
    float *floats[4];
    int operand_count, packed_count, integer_count, float_count;
    double bound;
    bool wild; /* floats may be of any size, or not finite */
} trial;

/* Returns zeroed arguments. */
void *begin_trial(trial *t, const test_op *op, size_t bytes);

/* These tell the trial of a field, once it has its value. */
void add_operand(trial *t, moe_tensor *tensor, role use);
void add_integer(trial *t, void *integer);
void add_float(trial *t, float *value);

/* Sets a field, and adds it. */
void put(trial *t, moe_tensor *field, role use, moe_tensor value);
#define PERHAPS(tensor) (pick_flag() ? (tensor) : ABSENT)

void draw_expert_count(trial *t);
void draw_assign_pos(trial *t);
void draw_limit_capacity(trial *t);
void draw_permute(trial *t);
void draw_unpermute(trial *t);
void draw_route(trial *t);
void draw_masked_scatter(trial *t);
void draw_convert(trial *t);
void draw_kv(trial *t);
void draw_attention(trial *t);
void draw_causal_conv(trial *t);
void draw_delta_rule(trial *t);
void draw_dequantize(trial *t);
void draw_quantize(trial *t);
void draw_pack(trial *t);
void draw_unpack(trial *t);
void draw_project(trial *t);
void draw_wint2_ffn(trial *t);
void draw_expert_ffn(trial *t);
void draw_layer(trial *t);

/* Changes something. Any tensor that the library could accept still has all its memory. */
void spoil(trial *t);
void spoil_packed(operand *o);

/* U8 [bytes], starting so far past the alignment that a packed weight needs. */
moe_tensor packed_room(int64_t bytes, int64_t misalignment);

/* Aborts unless all backends refuse the call and write nothing, or all agree with the reference. */
void judge(const trial *t, schedule plan);

#endif
