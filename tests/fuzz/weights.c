#include "fuzz/weights.h"

#include "api/weight/parts.h"

const weight_kind *pick_kind(void) {
    int count = 0;
    while (weight_kinds[count].name)
        count++;
    return &weight_kinds[pick(0, count - 1)];
}

int64_t pick_inputs(const weight_kind *kind) {
    int64_t chunks = pick(0, 2);
    return valid_k(kind, chunks * MOE_CHUNK + pick_length(MOE_CHUNK));
}

void add_weight(trial *t, moe_weight *w, role use) {
    if (w->format == MOE_FORMAT_PACKED)
        t->packed[t->packed_count++] = &t->operands[t->operand_count];
    for (int part = 0; part < MOE_PART_BIAS; part++)
        add_operand(t, moe_part_of(w, part), use);
    add_operand(t, &w->bias, READ);
    add_integer(t, &w->format);
    add_integer(t, &w->rotation);
    add_integer(t, &w->group_inputs);
    add_integer(t, &w->group_outputs);
}

void put_weight(trial *t, moe_weight *w, const weight_kind *kind, int64_t experts, int64_t n,
                int64_t k) {
    if (valid_n(kind, n) != n || valid_k(kind, k) != k)
        kind = kind_of(MOE_FORMAT_DENSE);
    *w = random_weight(kind, pick_flag() ? VARIED : PLAIN, experts, n, k);
    if (pick_flag())
        *w = packed(*w);
    add_weight(t, w, READ);
}
