#include "ops/tensor/floats.h"

#define CHUNK 256

/* Room for a chunk of any dtype that the kernels convert. */
typedef union chunk {
    float f32[CHUNK];
    uint16_t narrow[CHUNK];
} chunk;

/* The next contiguous stretch of at most `count` positions, gathered into the buffer if need be. */
static moe_stretch next_contiguous(const moe_tensor *t, int64_t first, int64_t count,
                                   chunk *buffer) {
    moe_stretch stretch = moe_stretch_at(t, first);
    int64_t n = moe_min(stretch.length, count);
    if (stretch.stride == 1)
        return (moe_stretch){stretch.data, 1, n};
    n = moe_min(n, CHUNK);
    moe_copy_strided(buffer, 1, stretch.data, stretch.stride, n, moe_element_size(t->dtype));
    return (moe_stretch){buffer, 1, n};
}

void moe_load_floats(const moe_kernels *kernels, const moe_tensor *t, int64_t first, int64_t count,
                     float *to) {
    chunk buffer;
    for (int64_t done = 0; done < count;) {
        moe_stretch stretch = next_contiguous(t, first + done, count - done, &buffer);
        kernels->load[t->dtype](to + done, stretch.data, stretch.length);
        done += stretch.length;
    }
}

void moe_add_floats(const moe_kernels *kernels, const moe_tensor *t, int64_t first, int64_t count,
                    float weight, float *sum) {
    chunk buffer;
    for (int64_t done = 0; done < count;) {
        moe_stretch stretch = next_contiguous(t, first + done, count - done, &buffer);
        kernels->add[t->dtype](sum + done, stretch.data, weight, stretch.length);
        done += stretch.length;
    }
}

void moe_store_floats(const moe_kernels *kernels, const moe_tensor *t, int64_t first, int64_t count,
                      const float *from) {
    chunk buffer;
    for (int64_t done = 0; done < count;) {
        moe_stretch stretch = moe_stretch_at(t, first + done);
        int64_t n = moe_min(stretch.length, count - done);
        if (stretch.stride == 1) {
            kernels->store[t->dtype](stretch.data, from + done, n);
        } else {
            n = moe_min(n, CHUNK);
            kernels->store[t->dtype](&buffer, from + done, n);
            moe_copy_strided(stretch.data, stretch.stride, &buffer, 1, n,
                             moe_element_size(t->dtype));
        }
        done += n;
    }
}

void moe_prefetch_floats(const moe_tensor *t, int64_t first, int64_t count) {
    if (count == 0 || t->strides[t->ndim - 1] != 1)
        return;
    const void *row = moe_address(t, moe_offset(t, first));
    for (int64_t byte = 0; byte < count * moe_element_size(t->dtype); byte += MOE_CACHE_LINE)
        moe_prefetch(row, byte);
}
