/* tbx moves the bytes that a route names, and keeps those whose route is out of range. */
#include "kernels/neon/isa.h"
#include "kernels/scatter_routes.h"

MOE_INLINE void move_lanes(uint8_t size, void *out, const void *x, const void *values,
                           uint64_t bits) {
    const vu8 places = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    uint8x16_t route =
        vcombine_u8(vcreate_u8(routes[bits & 0xff]), vcreate_u8(size == 1 ? upper_route(bits) : 0));
    /* From lanes to their bytes. The shift saturates, so a lane that keeps x stays out of range. */
    route = vqshlq_u8(vqtbl1q_u8(route, places / size), vdupq_n_s8((int8_t)__builtin_ctz(size))) |
            places % size;
    vst1q_u8(out, vqtbx1q_u8(vld1q_u8(x), vld1q_u8(values), route));
}

static inline void step_1(void *out, const void *x, const void *values, uint64_t bits) {
    move_lanes(1, out, x, values, bits);
}

static inline void step_2(void *out, const void *x, const void *values, uint64_t bits) {
    move_lanes(2, out, x, values, bits);
}

static inline void step_4(void *out, const void *x, const void *values, uint64_t bits) {
    move_lanes(4, out, x, values, bits);
}

static inline void step_8(void *out, const void *x, const void *values, uint64_t bits) {
    move_lanes(8, out, x, values, bits);
}

static inline uint64_t pack_word(const uint8_t *mask) {
    uint8x16_t bits[4], values = (uint8x16_t)vdupq_n_u64(0x8040201008040201);
    UNROLL
    for (int64_t i = 0; i < 4; i++) {
        uint8x16_t bytes = vld1q_u8(mask + 16 * i);
        bits[i] = vtstq_u8(bytes, bytes) & values;
    }
    uint8x16_t sums = vpaddq_u8(vpaddq_u8(bits[0], bits[1]), vpaddq_u8(bits[2], bits[3]));
    return vgetq_lane_u64((uint64x2_t)vpaddq_u8(sums, sums), 0);
}

#include "kernels/scatter_steps.h"

void INSTALL(moe_kernels *kernels) {
    install_scatter(kernels);
}
