/* What can go wrong with the bytes of a packed weight. */
#include "formats/packed_weight.h"
#include "fuzz/trial.h"

#define HEADER_BYTES ((int64_t)sizeof(moe_packed_header))

moe_tensor packed_room(int64_t bytes, int64_t misalignment) {
    uint8_t *memory = test_memory((size_t)moe_round_up(bytes + misalignment, MOE_PACKED_ALIGNMENT));
    return MOE_TENSOR(memory + misalignment, bytes);
}

/* Gives the operand writable memory, with its first bytes. */
static uint8_t *move(operand *o, int64_t bytes, int64_t misalignment) {
    *o->tensor = packed_room(bytes, misalignment);
    o->bytes = (size_t)bytes;
    o->memory = memcpy(o->tensor->data, o->memory, o->bytes);
    return o->tensor->data;
}

/* Changes one field, and keeps the checksum right. */
static void make_up_header(uint8_t *bytes) {
    moe_packed_header header;
    memcpy(&header, bytes, sizeof header);
    int32_t *lengths[] = {&header.experts, &header.n, &header.k, &header.group_inputs,
                          &header.group_outputs};
    int how = pick(0, 3);
    if (how == 0) {
        int32_t *length = PICK_FROM(lengths);
        *length = (int32_t)pick_odd_integer();
    } else if (how == 1) {
        header.format = (uint8_t)pick(0, moe_format_count());
    } else if (how == 2) {
        header.rotation = (uint8_t)pick(0, 40);
    } else {
        int part = pick(0, MOE_PART_BIAS - 1);
        header.dtypes[part] = (uint8_t)pick(-1, MOE_BOOL + 1);
    }
    moe_projection weight = {
        .first = {.n = header.n,
                  .k = header.k,
                  .rotation = header.rotation ? (int64_t)1 << (header.rotation - 1) % 40 : 0,
                  .groups = {.inputs = header.group_inputs,
                             .outputs = header.group_outputs,
                             .reordered = header.reordered}},
        .experts = header.experts,
        .plain_format = (moe_format)header.format};
    for (int part = 0; part < MOE_PART_BIAS; part++)
        weight.plain_dtypes[part] = (moe_dtype)header.dtypes[part];
    header = moe_packed_header_of(&weight);
    memcpy(bytes, &header, sizeof header);
}

void spoil_packed(operand *o) {
    int64_t bytes = (int64_t)o->bytes;
    if (bytes < HEADER_BYTES)
        return;
    switch (pick(0, 4)) {
    case 0: {
        uint8_t *byte = move(o, bytes, 0) + pick(0, HEADER_BYTES - 1);
        *byte ^= (uint8_t)pick(1, 255);
        break;
    }
    case 1:
        make_up_header(move(o, bytes, 0));
        break;
    case 2:
        move(o, pick_flag() ? bytes - pick(1, HEADER_BYTES) : random_int(0, bytes - 1), 0);
        break;
    case 3:
        move(o, bytes, pick(1, MOE_PACKED_ALIGNMENT - 1));
        break;
    default:
        random_bytes(MOE_TENSOR(move(o, bytes, 0) + HEADER_BYTES, bytes - HEADER_BYTES));
    }
}
