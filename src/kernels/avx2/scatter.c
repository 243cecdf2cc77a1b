/* AVX2 has no expand, so a table turns eight bits into a shuffle and a blend. */
#include "kernels/avx2/isa.h"
#include "kernels/scatter_routes.h"
#include "kernels/simd/vector/vector.h"

/* The route for lanes that move as two halves: r becomes 2r and 2r + 1, and keeps its sign. */
MOE_INLINE __m128i route_halves(uint64_t bits) {
    __m128i route = _mm_loadu_si64(&routes[bits]);
    route = _mm_adds_epi8(route, route);
    return _mm_unpacklo_epi8(route, _mm_or_si128(route, _mm_set1_epi8(1)));
}

MOE_INLINE void move_bytes(void *out, const void *x, const void *values, __m128i route) {
    __m128i moved = _mm_shuffle_epi8(_mm_loadu_si128(values), route);
    _mm_storeu_si128(out, _mm_blendv_epi8(moved, _mm_loadu_si128(x), route));
}

MOE_INLINE void move_dwords(void *out, const void *x, const void *values, __m128i route) {
    __m256i wide = _mm256_cvtepi8_epi32(route);
    vf moved = _mm256_permutevar8x32_ps(vf_load(values), wide);
    vf_store(out, _mm256_blendv_ps(moved, vf_load(x), (vf)wide));
}

static inline void step_1(void *out, const void *x, const void *values, uint64_t bits) {
    move_bytes(out, x, values,
               _mm_set_epi64x((int64_t)upper_route(bits), (int64_t)routes[bits & 0xff]));
}

static inline void step_2(void *out, const void *x, const void *values, uint64_t bits) {
    move_bytes(out, x, values, route_halves(bits));
}

static inline void step_4(void *out, const void *x, const void *values, uint64_t bits) {
    move_dwords(out, x, values, _mm_loadu_si64(&routes[bits]));
}

static inline void step_8(void *out, const void *x, const void *values, uint64_t bits) {
    move_dwords(out, x, values, route_halves(bits));
}

MOE_INLINE uint64_t zero_bytes(const uint8_t *mask) {
    __m256i zeros = _mm256_cmpeq_epi8((__m256i)vi_load(mask), _mm256_setzero_si256());
    return (uint32_t)_mm256_movemask_epi8(zeros);
}

static inline uint64_t pack_word(const uint8_t *mask) {
    return ~(zero_bytes(mask) | zero_bytes(mask + VECTOR_BYTES) << VECTOR_BYTES);
}

#include "kernels/scatter_steps.h"

void INSTALL(moe_kernels *kernels) {
    install_scatter(kernels);
}
