/* A task is a range of tokens. Each head's row comes from memory once, and passes through the
 * kernels in pieces that stay in the L1 cache, so that no row length needs scratch. */
#include "ops/attention/kv_places.h"
#include "ops/attention/kv_rows.h"
#include "ops/ops.h"
#include "runtime/parallel.h"

/* How many tokens ahead the caches' rows are fetched. The hardware cannot guess a token's place. */
#define LOOKAHEAD 2

typedef struct kv_job {
    const moe_kernels *kernels;
    const moe_kv_plan *plan;
    const int64_t *places;
    int64_t tasks;
    bool usual, plain_angles; /* see write_usual_head */
} kv_job;

typedef struct token {
    int64_t b, s;
    int64_t page, row; /* page is -1 if the token is skipped */
} token;

typedef struct destination {
    kv_target cache, out;
} destination;

/* Elements that are used as they are or, with a gamma, multiplied by it and by the factor. */
typedef struct source {
    kv_row x, gamma;
    float factor;
} source;

static int64_t tile_step(const moe_kv_plan *plan) {
    return plan->tiled ? plan->page_rows * MOE_KV_TILE_BYTES : 0;
}

MOE_INLINE kv_row cache_row(const moe_kv_plan *plan, const moe_tensor *cache, token t, int64_t n) {
    if (t.page < 0 || !cache->data)
        return (kv_row){0};
    if (!plan->tiled)
        return plan->paged ? kv_row_at(cache, t.page, t.row, n)
                           : kv_row_at(cache, t.page, n, t.row);
    char *tiles =
        moe_address(cache, (t.page * plan->heads + n) * plan->page_rows * cache->shape[3]);
    return (kv_row){tiles + t.row * MOE_KV_TILE_BYTES, cache->dtype, 1};
}

MOE_INLINE void find_destination(const moe_kv_plan *plan, const moe_kv_side *side, token t,
                                 int64_t n, destination *to) {
    to->cache.row = cache_row(plan, side->cache, t, n);
    to->cache.scale = kv_row_if_any(&side->scale, 0, n, 0);
    to->cache.offset = kv_row_if_any(&side->offset, 0, n, 0);
    to->cache.tile_step = tile_step(plan);
    to->out.row = kv_row_if_any(side->out, t.b, n, t.s);
}

static double exact_sum_squares(kv_row x, int64_t length) {
    double sum = 0;
    for (int64_t i = 0; i < length; i++) {
        double value = moe_load_float(x.dtype, x.data, i * x.stride);
        sum += value * value;
    }
    return sum;
}

/* 1 / sqrt(mean(x^2) + epsilon) */
static float norm_factor(const kv_job *job, kv_row x) {
    int64_t length = job->plan->norm_length;
    double sum = 0, padding = (double)job->plan->args->epsilon * (double)length;
    kv_buffer buffer;
    for (int64_t first = 0; first < length; first += KV_PIECE) {
        kv_piece piece = {first, moe_min(KV_PIECE, length - first), 0};
        sum += job->kernels->kv.sum_squares(kv_read(x, piece, &buffer), piece.count);
    }
    /* The squares overflowed f32, or may have underflowed beside a tiny epsilon. */
    if (isinf(sum) || sum + padding < 0x1p-90)
        sum = exact_sum_squares(x, length);
    return (float)sqrt((double)length / (sum + padding));
}

MOE_INLINE void normalize(const moe_kernels *kernels, const source *from, kv_piece piece,
                          moe_dtype dtype, void *y) {
    kv_buffer x, gamma;
    kernels->kv.normalize(dtype, y, kv_read(from->x, piece, &x), from->factor,
                          kv_read(from->gamma, piece, &gamma), piece.count);
}

MOE_INLINE const float *read_source(const moe_kernels *kernels, const source *from, kv_piece piece,
                                    kv_buffer *buffer) {
    if (!from->gamma.data)
        return kv_read_f32(kernels, from->x, piece, buffer);
    normalize(kernels, from, piece, MOE_F32, buffer->f32);
    return buffer->f32;
}

/* Returns false, with nothing written, if the piece has to go through f32 to reach the target. */
MOE_INLINE bool write_directly(const moe_kernels *kernels, const source *from, kv_piece piece,
                               const kv_target *target) {
    kv_row row = target->row;
    if (!row.data)
        return true;
    if (!kv_is_contiguous(target) || row.dtype != from->x.dtype || row.dtype != from->gamma.dtype)
        return false;
    normalize(kernels, from, piece, row.dtype, kv_element(row, piece.first));
    return true;
}

static void write_plain(const moe_kernels *kernels, const source *from, moe_range range,
                        const destination *to) {
    kv_buffer buffer;
    for (int64_t first = range.begin; first < range.end; first += KV_PIECE) {
        kv_piece piece = {first, moe_min(KV_PIECE, range.end - first), 0};
        bool cache_done = write_directly(kernels, from, piece, &to->cache);
        bool out_done = write_directly(kernels, from, piece, &to->out);
        if (cache_done && out_done)
            continue;
        const float *y = read_source(kernels, from, piece, &buffer);
        if (!cache_done)
            kv_write(kernels, &to->cache, piece, y);
        if (!out_done)
            kv_write(kernels, &to->out, piece, y);
    }
}

/* The cosines or sines of a piece of the result. A table has each angle once, for both of a pair.
 */
MOE_INLINE const float *read_angles(const kv_job *job, const moe_tensor *angles, token t, int64_t n,
                                    kv_piece out, kv_buffer *buffer) {
    const moe_kv_plan *plan = job->plan;
    if (!plan->positions)
        return kv_read_f32(job->kernels, kv_row_at(angles, t.b, n, t.s), out, buffer);
    const bool adjacent = plan->args->rope_style == MOE_ROPE_PAIRS;
    const kv_piece pairs = {adjacent ? out.first / 2 : out.first, out.count / 2, 0};
    kv_buffer gathered;
    const moe_floats once = kv_read(
        kv_row_at(angles, 0, 0, plan->positions[t.b * plan->steps + t.s]), pairs, &gathered);
    float *twice = buffer->f32;
    job->kernels->load[once.dtype](twice + pairs.count, once.data, pairs.count);
    if (!adjacent)
        job->kernels->load[once.dtype](twice, once.data, pairs.count);
    for (int64_t i = 0; adjacent && i < pairs.count; i++)
        twice[2 * i] = twice[2 * i + 1] = twice[pairs.count + i];
    return twice;
}

/* Any run of pairs, gathered, is a shorter rotation of the same style. */
static void write_rotated(const kv_job *job, const source *from, token t, int64_t n,
                          const destination *to) {
    const moe_kernels *kernels = job->kernels;
    const moe_kv_plan *plan = job->plan;
    moe_rope_style style = plan->args->rope_style;
    int64_t half = plan->rope_length / 2;
    kv_buffer x, cos, sin, y;
    for (int64_t first = 0; first < half; first += KV_PIECE / 2) {
        int64_t pairs = moe_min(KV_PIECE / 2, half - first);
        kv_piece adjacent = {2 * first, 2 * pairs, 0}, apart = {first, 2 * pairs, half - pairs};
        kv_piece in = style == MOE_ROPE_HALF ? apart : adjacent;
        kv_piece out = style == MOE_ROPE_PAIRS ? adjacent : apart;
        kernels->kv.rope(style, y.f32, kv_f32(read_source(kernels, from, in, &x)),
                         kv_f32(read_angles(job, &plan->cos, t, n, out, &cos)),
                         kv_f32(read_angles(job, &plan->sin, t, n, out, &sin)), out.count);
        kv_write(kernels, &to->cache, out, y.f32);
        kv_write(kernels, &to->out, out, y.f32);
    }
}

static void write_head(const kv_job *job, token t, int64_t n, destination *k, destination *v) {
    const moe_kv_plan *plan = job->plan;
    const kv_rmsnorm_rope_cache_args *args = plan->args;
    kv_row x = kv_row_at(&args->kv, t.b, n, t.s);
    const moe_tensor *gamma = &plan->gamma;
    source normalized = {
        x, {gamma->data, gamma->dtype, gamma->strides[0]}, gamma->data ? norm_factor(job, x) : 1};
    find_destination(plan, &plan->k, t, n, k);
    find_destination(plan, &plan->v, t, n, v);
    if (!plan->latent) {
        source given = {.x = kv_row_if_any(&args->v, t.b, n, t.s)};
        write_rotated(job, &normalized, t, n, k);
        write_plain(job->kernels, &normalized, (moe_range){plan->rope_length, plan->k.length}, k);
        write_plain(job->kernels, &given, (moe_range){0, plan->v.length}, v);
    } else {
        source rest = {.x = {kv_element(x, plan->norm_length), x.dtype, x.stride}};
        write_rotated(job, &rest, t, n, k);
        write_plain(job->kernels, &normalized, (moe_range){0, plan->v.length}, v);
    }
}

/* Latent attention, where everything but the angles is contiguous and of one dtype, and so can go
 * from kv to the caches in one step. Plain angles can be read in place too. */
static void write_usual_head(const kv_job *job, token t, int64_t n) {
    const moe_kv_plan *plan = job->plan;
    const kv_row x = kv_row_at(&plan->args->kv, t.b, n, t.s);
    const int64_t size = moe_element_size(x.dtype);
    const float factor = norm_factor(job, x);
    char *k = cache_row(plan, plan->k.cache, t, n).data,
         *v = cache_row(plan, plan->v.cache, t, n).data;
    kv_buffer buffers[2];
    moe_floats cos, sin;
    if (job->plain_angles) {
        cos = (moe_floats){kv_row_at(&plan->cos, t.b, n, t.s).data, plan->cos.dtype};
        sin = (moe_floats){kv_row_at(&plan->sin, t.b, n, t.s).data, plan->sin.dtype};
    } else {
        const kv_piece whole = {0, plan->rope_length, 0};
        cos = kv_f32(read_angles(job, &plan->cos, t, n, whole, &buffers[0]));
        sin = kv_f32(read_angles(job, &plan->sin, t, n, whole, &buffers[1]));
    }
    job->kernels->kv.rope(plan->args->rope_style, k,
                          (moe_floats){x.data + plan->norm_length * size, x.dtype}, cos, sin,
                          plan->rope_length);
    job->kernels->kv.normalize(x.dtype, v, (moe_floats){x.data, x.dtype}, factor,
                               (moe_floats){plan->gamma.data, x.dtype}, plan->norm_length);
    if (moe_present(plan->k.out))
        memmove(kv_row_at(plan->k.out, t.b, n, t.s).data, k, (size_t)(plan->k.length * size));
    if (moe_present(plan->v.out))
        memmove(kv_row_at(plan->v.out, t.b, n, t.s).data, v, (size_t)(plan->v.length * size));
}

static bool has_rows_of(moe_dtype dtype, const moe_tensor *t) {
    return t->dtype == dtype && t->strides[t->ndim - 1] == 1;
}

static bool is_usual_side(moe_dtype dtype, const moe_kv_side *side) {
    return has_rows_of(dtype, side->cache) &&
           (!moe_present(side->out) || has_rows_of(dtype, side->out));
}

static void choose_path(kv_job *job) {
    const moe_kv_plan *plan = job->plan;
    const moe_dtype dtype = plan->args->kv.dtype,
                    angles = plan->cos.dtype == MOE_F32 ? MOE_F32 : dtype;
    job->usual = plan->latent && !plan->tiled && plan->rope_length > 0 &&
                 plan->rope_length <= KV_PIECE && has_rows_of(dtype, &plan->args->kv) &&
                 has_rows_of(dtype, &plan->gamma) && is_usual_side(dtype, &plan->k) &&
                 is_usual_side(dtype, &plan->v);
    job->plain_angles =
        !plan->positions && has_rows_of(angles, &plan->cos) && has_rows_of(angles, &plan->sin);
}

/* Tokens are fewer than 2^31, and on many CPUs a short division is several times as fast. */
MOE_INLINE token token_at(const kv_job *job, int64_t i) {
    const uint32_t steps = (uint32_t)job->plan->steps;
    const int64_t rows = job->plan->page_rows, place = job->places[i];
    token t = {(uint32_t)i / steps, (uint32_t)i % steps, -1, 0};
    if (place >= 0) {
        t.page = (place | rows) <= UINT32_MAX ? (uint32_t)place / (uint32_t)rows : place / rows;
        t.row = place - t.page * rows;
    }
    return t;
}

static void kv_task(void *data, int64_t task, int32_t worker) {
    (void)worker;
    const kv_job *job = data;
    const moe_kv_plan *plan = job->plan;
    bool has_out = moe_present(plan->k.out) || moe_present(plan->v.out);
    moe_range tokens = moe_split(plan->batch * plan->steps, job->tasks, task);
    destination k = {0}, v = {0};
    for (int64_t i = tokens.begin; i < tokens.end; i++) {
        token t = token_at(job, i);
        if (t.page < 0 && !has_out)
            continue;
        token later = token_at(job, moe_min(i + LOOKAHEAD, tokens.end - 1));
        for (int64_t n = 0; n < plan->heads; n++) {
            kv_prefetch(cache_row(plan, plan->k.cache, later, n), plan->k.length, tile_step(plan));
            kv_prefetch(cache_row(plan, plan->v.cache, later, n), plan->v.length, tile_step(plan));
            if (job->usual && t.page >= 0)
                write_usual_head(job, t, n);
            else
                write_head(job, t, n, &k, &v);
        }
    }
}

bool moe_run_kv(moe_call *call, const moe_kv_plan *plan) {
    int64_t token_cost =
        moe_saturating_mul(8, moe_saturating_mul(plan->heads, plan->k.length + plan->v.length));
    int64_t tasks = moe_task_count(call->ctx, plan->batch * plan->steps, token_cost);
    /* A single task writes the tokens in order, so there the later one wins unaided. */
    kv_job job = {call->ctx->kernels, plan, moe_kv_places(call, plan, tasks > 1), .tasks = tasks};
    choose_path(&job);
    if (!job.places)
        return false;
    moe_parallel_for(call->ctx, tasks, kv_task, &job);
    return true;
}
