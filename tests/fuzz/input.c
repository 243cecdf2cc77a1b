#include "fuzz/input.h"

#include <float.h>
#include <stdio.h>

static const uint8_t *next, *end;

void open_input(const uint8_t *bytes, size_t size) {
    next = bytes;
    end = bytes + size;
    char seed[16];
    snprintf(seed, sizeof seed, "%d", pick(0, 255) + 256 * pick(0, 255));
    seed_random(seed);
}

int pick(int least, int most) {
    return next < end ? least + *next++ % (most - least + 1) : least;
}

bool pick_flag(void) {
    return pick(0, 1);
}

int64_t pick_length(int most) {
    int choice = pick(0, 15);
    return choice == 15 ? 0 : pick(1, choice < 9 && most > 4 ? 4 : most);
}

int pick_shape(int64_t *shape) {
    int ndim = pick(0, MOE_MAX_DIMS);
    int64_t room = 2000;
    for (int axis = ndim - 1; axis >= 0; axis--) {
        shape[axis] = pick_length((int)moe_min(room, 200));
        room /= moe_max(shape[axis], 1);
    }
    return ndim;
}

moe_dtype pick_dtype(void) {
    return (moe_dtype)pick(MOE_F32, MOE_BOOL);
}

int64_t pick_odd_integer(void) {
    static const int powers[] = {8, 16, 20, 31, 32, 40, 60, 61, 62, 63};
    if (pick(0, 2) < 2)
        return pick(-2, 17);
    uint64_t power = (uint64_t)1 << PICK_FROM(powers);
    return (int64_t)(power + (uint64_t)pick(-1, 1));
}

float pick_odd_float(void) {
    static const float sizes[] = {0,     FLT_TRUE_MIN, FLT_MIN, 1e-20F, 0.5F,    1,        100,
                                  65504, 0x1p23F,      0x1p31F, 1e20F,  FLT_MAX, INFINITY, NAN};
    float size = PICK_FROM(sizes);
    return pick_flag() ? -size : size;
}
