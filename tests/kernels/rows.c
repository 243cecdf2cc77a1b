/* The element-wise kernels. */
#include "checks.h"

static void check_load(const moe_kernels *kernels, unsigned dtype) {
    FOR_EACH_LENGTH(n) {
        moe_tensor from = random_bytes(TENSOR(dtype, n)), to = TENSOR(MOE_F32, n);
        kernels->load[dtype](to.data, from.data, n);
        assert_true(same_bits(to, converted(from, MOE_F32)));
        TIMED("", n) kernels->load[dtype](to.data, from.data, n);
    }
}

static void check_store(const moe_kernels *kernels, unsigned dtype) {
    FOR_EACH_LENGTH(n) {
        moe_tensor from = awkward_floats(n), to = TENSOR(dtype, n);
        kernels->store[dtype](to.data, from.data, n);
        assert_true(same_bits(to, converted(from, dtype)));
        TIMED("", n) kernels->store[dtype](to.data, from.data, n);
    }
}

static void check_add(const moe_kernels *kernels, unsigned dtype) {
    FOR_EACH_LENGTH(n) {
        moe_tensor row = gaussian(TENSOR(dtype, n), 1), before = gaussian(TENSOR(MOE_F32, n), 1);
        moe_tensor sum = copy_of(before);
        float weight = (float)random_gaussian();
        kernels->add[dtype](sum.data, row.data, weight, n);
        for (int64_t i = 0; i < n; i++) {
            double old = get(&before, i), term = weight * get(&row, i);
            assert_near(sum, i, old + term, 0x1p-22 * (fabs(old) + fabs(term)));
        }
        TIMED("", n) kernels->add[dtype](sum.data, row.data, weight, n);
    }
}

/* It must have the very bits of `add` and `store`, which are checked above. */
static void check_combine(const moe_kernels *kernels, unsigned dtype) {
    FOR_EACH_LENGTH(n) {
        moe_weighted_rows rows = {.count = is_timing() ? 8 : 1 + n % MOE_MAX_ADDED_ROWS,
                                  .streams = !is_timing() && one_in(2)};
        float *sum = test_memory((size_t)n * sizeof *sum);
        for (int64_t j = 0; j < rows.count; j++) {
            rows.rows[j] = rows.upcoming[j] = gaussian(TENSOR(dtype, n), 1).data;
            rows.weights[j] = (float)random_gaussian();
            kernels->add[dtype](sum, rows.rows[j], rows.weights[j], n);
        }
        moe_tensor to = TENSOR(dtype, n);
        kernels->combine[dtype](to.data, &rows, n);
        assert_true(same_bits(to, converted(MOE_TENSOR(sum, n), dtype)));
        TIMED("8 rows", 8 * n) kernels->combine[dtype](to.data, &rows, n);
    }
}

static double activation(const moe_activation_params *params, double gate, double up) {
    if (isnan(up) || (isnan(gate) && params->kind != MOE_ACT_RELU2))
        return NAN;
    if (params->kind == MOE_ACT_RELU2)
        return fmax(up, 0) * fmax(up, 0);
    double g = params->limit_after ? gate : fmin(gate, params->limit);
    double u = fmax(fmin(up, params->limit), -params->limit) + params->up_offset;
    /* (1 + tanh(z)) / 2 is sigmoid(2 z), which does not cancel. */
    double z = sqrt(2 / M_PI) * (g + 0.044715 * g * g * g);
    g = params->kind == MOE_ACT_REGLU
            ? fmax(g, 0)
            : g / (1 + exp(params->kind == MOE_ACT_GEGLU ? -2 * z : -params->alpha * g));
    return (params->limit_after ? fmin(g, params->limit) : g) * u;
}

static void try_activation(const moe_kernels *kernels, const char *name,
                           const moe_activation_params *params, int64_t n) {
    describe_case("%s, length %d", name, (int)n);
    moe_tensor gate = uniform(TENSOR(MOE_F32, n), -5, 5), up = gaussian(TENSOR(MOE_F32, n), 2);
    if (n % 3 == 0)
        set(one_in(2) ? &gate : &up, random_int(0, n - 1), NAN);
    const float *gates = params->kind == MOE_ACT_RELU2 ? NULL : gate.data;
    moe_tensor out = copy_of(up), alone = copy_of(slice(up, 0, 1));
    kernels->activate(params, gates, out.data, n);
    for (int64_t i = 0; i < n; i++) {
        double wanted = activation(params, get(&gate, i), get(&up, i));
        assert_near(out, i, wanted, 1e-5 * fabs(wanted));
    }
    kernels->activate(params, gates, alone.data, 1);
    assert_true(same_bits(alone, slice(out, 0, 1)));
    size_t bytes = span_bytes(up);
    TIMED(name, n) kernels->activate(params, gates, memcpy(out.data, up.data, bytes), n);
}

static void check_activate(const moe_kernels *kernels, unsigned variant) {
    static const struct {
        const char *name;
        moe_activation_params params;
    } kinds[] = {
        {"SwiGLU", {MOE_ACT_SWIGLU, 1, INFINITY, 0, false}},
        {"SwiGLU, limited", {MOE_ACT_SWIGLU, 1.702F, 1.5F, 1, false}},
        {"GeGLU", {MOE_ACT_GEGLU, 1, INFINITY, 0, false}},
        {"GeGLU, limited", {MOE_ACT_GEGLU, 1, 1.5F, 1, false}},
        {"SwiGLU, limited after", {MOE_ACT_SWIGLU, 1, 1.5F, 0, true}},
        {"ReGLU", {MOE_ACT_REGLU, 1, INFINITY, 0, false}},
        {"ReGLU, limited", {MOE_ACT_REGLU, 1, 1.5F, 1, false}},
        {"ReLU2", {MOE_ACT_RELU2, 1, INFINITY, 0, false}},
    };
    (void)variant;
    FOR_EACH_LENGTH(n) {
        for (int i = 0; i < MOE_COUNT_OF(kinds); i++)
            try_activation(kernels, kinds[i].name, &kinds[i].params, n);
    }
}

/* Each copy ends a few bytes before its buffer, so they lie differently in their cache lines. */
static void check_stream(const moe_kernels *kernels, unsigned variant) {
    (void)variant;
    FOR_EACH_LENGTH(n) {
        moe_tensor from = random_bytes(TENSOR(MOE_U8, n)), buffers[3];
        void *to[3];
        for (int64_t j = 0; j < 3; j++) {
            buffers[j] = TENSOR(MOE_U8, 1 + n + 21 * j);
            to[j] = (char *)buffers[j].data + 1;
        }
        kernels->stream(to, 3, from.data, n);
        for (int64_t j = 0; j < 3; j++) {
            moe_tensor wanted = TENSOR(MOE_U8, buffers[j].shape[0]);
            memcpy((char *)wanted.data + 1, from.data, (size_t)n);
            assert_true(same_bits(buffers[j], wanted));
        }
        TIMED("3 copies", 3 * n) kernels->stream(to, 3, from.data, n);
    }
}

const kernel row_kernels[] = {
    {ENTRY(load[MOE_F32]), PORTABLE | VECTOR, check_load, MOE_F32},
    {ENTRY(load[MOE_F16]), PORTABLE | VECTOR, check_load, MOE_F16},
    {ENTRY(load[MOE_BF16]), PORTABLE | VECTOR, check_load, MOE_BF16},
    {ENTRY(load[MOE_F8_E4M3]), PORTABLE, check_load, MOE_F8_E4M3},
    {ENTRY(load[MOE_F8_E5M2]), PORTABLE, check_load, MOE_F8_E5M2},
    {ENTRY(store[MOE_F32]), PORTABLE | VECTOR, check_store, MOE_F32},
    {ENTRY(store[MOE_F16]), PORTABLE | VECTOR, check_store, MOE_F16},
    {ENTRY(store[MOE_BF16]), PORTABLE | VECTOR, check_store, MOE_BF16},
    {ENTRY(store[MOE_F8_E4M3]), PORTABLE | VECTOR, check_store, MOE_F8_E4M3},
    {ENTRY(store[MOE_F8_E5M2]), PORTABLE | VECTOR, check_store, MOE_F8_E5M2},
    {ENTRY(add[MOE_F32]), PORTABLE | VECTOR, check_add, MOE_F32},
    {ENTRY(add[MOE_F16]), PORTABLE | VECTOR, check_add, MOE_F16},
    {ENTRY(add[MOE_BF16]), PORTABLE | VECTOR, check_add, MOE_BF16},
    {ENTRY(combine[MOE_F32]), VECTOR, check_combine, MOE_F32},
    {ENTRY(combine[MOE_F16]), VECTOR, check_combine, MOE_F16},
    {ENTRY(combine[MOE_BF16]), VECTOR, check_combine, MOE_BF16},
    {ENTRY(activate), PORTABLE | VECTOR, check_activate, 0},
    {ENTRY(stream), PORTABLE | VECTOR, check_stream, 0},
    {0},
};
