#include "ops/floats.h"

#define CHUNK 256

/* Room for a chunk of any dtype that the kernels convert. */
typedef union chunk {
    float f32[CHUNK];
    uint16_t narrow[CHUNK];
} chunk;

/* The next packed stretch of at most `count` positions, gathered into the buffer if need be. */
static moe_run next_packed(const moe_tensor *t, int64_t first, int64_t count, chunk *buffer) {
    moe_run run = moe_run_at(t, first);
    int64_t n = moe_min(run.length, count);
    if (run.stride == 1)
        return (moe_run){run.data, 1, n};
    n = moe_min(n, CHUNK);
    moe_copy_strided(buffer, 1, run.data, run.stride, n, moe_element_size(t->dtype));
    return (moe_run){buffer, 1, n};
}

void moe_load_floats(const moe_kernels *kernels, const moe_tensor *t, int64_t first, int64_t count,
                     float *to) {
    chunk buffer;
    for (int64_t done = 0; done < count;) {
        moe_run run = next_packed(t, first + done, count - done, &buffer);
        kernels->load[t->dtype](to + done, run.data, run.length);
        done += run.length;
    }
}

void moe_add_floats(const moe_kernels *kernels, const moe_tensor *t, int64_t first, int64_t count,
                    float weight, float *sum) {
    chunk buffer;
    for (int64_t done = 0; done < count;) {
        moe_run run = next_packed(t, first + done, count - done, &buffer);
        kernels->add[t->dtype](sum + done, run.data, weight, run.length);
        done += run.length;
    }
}

void moe_store_floats(const moe_kernels *kernels, const moe_tensor *t, int64_t first, int64_t count,
                      const float *from) {
    chunk buffer;
    for (int64_t done = 0; done < count;) {
        moe_run run = moe_run_at(t, first + done);
        int64_t n = moe_min(run.length, count - done);
        if (run.stride == 1) {
            kernels->store[t->dtype](run.data, from + done, n);
        } else {
            n = moe_min(n, CHUNK);
            kernels->store[t->dtype](&buffer, from + done, n);
            moe_copy_strided(run.data, run.stride, &buffer, 1, n, moe_element_size(t->dtype));
        }
        done += n;
    }
}
