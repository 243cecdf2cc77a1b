/* Finds a layer's experts among a checkpoint's names. Their tensors are called
 *     <anything>.<layer>.<path>[.<expert>].<projection>[<. or _><part>] */
#ifndef EXAMPLES_NAMES_H
#define EXAMPLES_NAMES_H

#include "checkpoint/files.h"

#define FIRST_LAYER (-1)
#define MODULE_BYTES 256
#define NAME_BYTES 400

typedef enum projection_kind {
    GATE,
    UP,
    GATE_UP,
    DOWN,
    PROJECTIONS
} projection_kind;

/* What some models call their projections. */
typedef struct naming_scheme {
    const char *family;
    const char *words[PROJECTIONS];
    int32_t top_k; /* usual in the family */
    bool only_stacked;
    bool alternating; /* the rows of GATE_UP are gate, up, gate, up... */
    bool transposed;  /* every matrix is [K, N] */
    bool flat;        /* [E * I, H] tensors, so that DOWN alone is transposed */
} naming_scheme;

typedef struct layer_names {
    const naming_scheme *naming;
    char module[MODULE_BYTES]; /* all before the expert's number or, in a stack, ".<projection>" */
    int32_t index;
    bool stacked;
    int32_t named_experts, last_expert; /* unless stacked */
} layer_names;

/* `wanted` is a layer's number or FIRST_LAYER. */
bool names_find_layer(const checkpoint *model, int32_t wanted, layer_names *layer, problem *why);

/* The naming with a gate, for a layer that looks ungated because its gates are missing. */
const naming_scheme *names_with_gate(const naming_scheme *ungated);

/* Writes the name of a projection, to which its tensors add their parts. */
void names_projection(const layer_names *layer, int32_t expert, projection_kind which,
                      char name[NAME_BYTES]);

/* Writes the name of a tensor in the block that holds the experts, such as "gate.weight". */
void names_neighbour(const layer_names *layer, const char *tensor, char name[NAME_BYTES]);

#endif
