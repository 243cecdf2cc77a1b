/* Reading and writing the rows of kv_rmsnorm_rope_cache, a piece at a time. Contiguous rows are
 * used where they lie, and any other goes through a buffer on the stack. */
#ifndef MOE_OPS_ATTENTION_KV_ROWS_H
#define MOE_OPS_ATTENTION_KV_ROWS_H

#include "kernels/kernels.h"
#include "plans/kv.h"

#define KV_PIECE 512

/* Room for a piece of any dtype. */
typedef union kv_buffer {
    _Alignas(MOE_CACHE_LINE) float f32[KV_PIECE];
    uint16_t narrow[KV_PIECE];
} kv_buffer;

/* `count` elements from `first` on, with a gap between their halves. RoPE needs the gap, to reach
 * both elements of each pair. */
typedef struct kv_piece {
    int64_t first, count, gap;
} kv_piece;

typedef struct kv_row {
    char *data; /* NULL: there is no such row */
    moe_dtype dtype;
    int64_t stride;
} kv_row;

/* t[i, j, k] */
MOE_INLINE kv_row kv_row_at(const moe_tensor *t, int64_t i, int64_t j, int64_t k) {
    return (kv_row){moe_address(t, i * t->strides[0] + j * t->strides[1] + k * t->strides[2]),
                    t->dtype, t->strides[3]};
}

/* The same, of a tensor that may be absent or empty. */
MOE_INLINE kv_row kv_row_if_any(const moe_tensor *t, int64_t i, int64_t j, int64_t k) {
    return moe_present(t) && t->data ? kv_row_at(t, i, j, k) : (kv_row){0};
}

MOE_INLINE char *kv_element(kv_row row, int64_t i) {
    return row.data + i * row.stride * moe_element_size(row.dtype);
}

/* The hardware follows a long row by itself, once it has seen the start. */
MOE_INLINE void kv_prefetch(kv_row row, int64_t length, int64_t tile_step) {
    if (row.stride != 1)
        return;
    int64_t bytes = moe_min(length, 2 * (int64_t)KV_PIECE) * moe_element_size(row.dtype);
    int64_t count = tile_step ? bytes / MOE_KV_TILE_BYTES : moe_ceil_div(bytes, MOE_CACHE_LINE);
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++)
        moe_prefetch(row.data, i * (tile_step ? tile_step : MOE_CACHE_LINE));
}

MOE_INLINE moe_floats kv_read(kv_row row, kv_piece piece, kv_buffer *buffer) {
    if (row.stride == 1 && piece.gap == 0)
        return (moe_floats){kv_element(row, piece.first), row.dtype};
    int64_t size = moe_element_size(row.dtype), half = piece.gap ? piece.count / 2 : piece.count;
    for (int64_t done = 0; done < piece.count; done += half, piece.first += half + piece.gap)
        moe_copy_strided((char *)buffer + done * size, 1, kv_element(row, piece.first), row.stride,
                         half, size);
    return (moe_floats){buffer, row.dtype};
}

MOE_INLINE const float *kv_read_f32(const moe_kernels *kernels, kv_row row, kv_piece piece,
                                    kv_buffer *buffer) {
    if (row.dtype == MOE_F32)
        return kv_read(row, piece, buffer).data;
    kv_buffer gathered;
    kernels->load[row.dtype](buffer->f32, kv_read(row, piece, &gathered).data, piece.count);
    return buffer->f32;
}

MOE_INLINE moe_floats kv_f32(const float *values) {
    return (moe_floats){values, MOE_F32};
}

/* A row to be written. */
typedef struct kv_target {
    kv_row row, scale, offset;
    int64_t tile_step; /* in an NZ cache, the bytes from one tile to the next; else 0 */
} kv_target;

MOE_INLINE bool kv_is_contiguous(const kv_target *target) {
    return target->row.stride == 1 && target->tile_step == 0;
}

MOE_INLINE moe_factors kv_read_factors(kv_row row, kv_piece piece, kv_buffer *buffer) {
    if (!row.data)
        return moe_no_offset();
    if (row.stride == 0)
        return (moe_factors){(const float *)row.data, true};
    return (moe_factors){kv_read(row, piece, buffer).data, false};
}

/* Copies bytes [first, end) of a row, which `from` holds, to their tiles. */
static inline void kv_copy_to_tiles(const kv_target *target, int64_t first, int64_t end,
                                    const char *from) {
    char *tile = target->row.data;
    int64_t step = target->tile_step, skip = first % MOE_KV_TILE_BYTES;
    for (int64_t t = first / MOE_KV_TILE_BYTES, n; first < end; t++, first += n, from += n) {
        n = moe_min(MOE_KV_TILE_BYTES - skip, end - first);
        if (n == MOE_KV_TILE_BYTES)
            memcpy(tile + t * step, from, MOE_KV_TILE_BYTES);
        else
            memcpy(tile + t * step + skip, from, (size_t)n);
        skip = 0;
    }
}

static inline void kv_write_run(const moe_kernels *kernels, const kv_target *target, int64_t first,
                                int64_t n, const float *y) {
    kv_row row = target->row;
    kv_buffer encoded, scales, offsets;
    int64_t size = moe_element_size(row.dtype);
    bool contiguous = kv_is_contiguous(target);
    void *to = contiguous ? (void *)kv_element(row, first) : &encoded;
    if (target->scale.data) {
        kv_piece run = {first, n, 0};
        kernels->kv.quantize(row.dtype, to, y, kv_read_factors(target->scale, run, &scales),
                             kv_read_factors(target->offset, run, &offsets), n);
    } else {
        kernels->store[row.dtype](to, y, n);
    }
    if (target->tile_step)
        kv_copy_to_tiles(target, first * size, (first + n) * size, to);
    else if (!contiguous)
        moe_copy_strided(kv_element(row, first), row.stride, to, 1, n, size);
}

MOE_INLINE void kv_write(const moe_kernels *kernels, const kv_target *target, kv_piece piece,
                         const float *y) {
    if (!target->row.data)
        return;
    int64_t half = piece.gap ? piece.count / 2 : piece.count;
    kv_write_run(kernels, target, piece.first, half, y);
    if (piece.gap)
        kv_write_run(kernels, target, piece.first + half + piece.gap, half, y + half);
}

#endif
