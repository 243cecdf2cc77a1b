#include "weights.h"

#include "ops.h"

/* A weight's tensors have up to three axes. */
static PyObject *dtype_and_shape(const moe_tensor *t) {
    static const char *const formats[] = {"i()", "i(L)", "i(LL)", "i(LLL)"};
    return Py_BuildValue(formats[t->ndim], (int)t->dtype, (long long)t->shape[0],
                         (long long)t->shape[1], (long long)t->shape[2]);
}

static PyObject *parts_of(const moe_weight *weight) {
    PyObject *parts = PyDict_New();
    for (const field *part = weight_fields; parts && part->name; part++) {
        if (part->read != read_tensor)
            continue;
        const moe_tensor *t = (const moe_tensor *)((const char *)weight + part->offset);
        if (t->dtype != MOE_NONE && !put(parts, part->name, dtype_and_shape(t)))
            Py_CLEAR(parts);
    }
    return parts;
}

PyObject *format_from_ggml_type(PyObject *module, PyObject *args) {
    (void)module;
    moe_context *ctx;
    const char *op;
    PyObject *number;
    int32_t type;
    moe_format format;
    moe_dtype dtype;
    if (!PyArg_ParseTuple(args, "O&sO", as_context, &ctx, &op, &number) ||
        !read_int32((place){op, "type"}, number, &type) ||
        !succeeded(ctx, moe_format_from_ggml_type(ctx, type, &format, &dtype)))
        return NULL;
    return Py_BuildValue("si", moe_format_name(format), (int)dtype);
}

PyObject *describe_weight(PyObject *module, PyObject *args) {
    (void)module;
    moe_context *ctx;
    const char *op;
    PyObject *name;
    long long experts, n, k;
    moe_format format;
    moe_weight weight;
    if (!PyArg_ParseTuple(args, "O&sOLLL", as_context, &ctx, &op, &name, &experts, &n, &k) ||
        !read_format((place){op, "format"}, name, &format) ||
        !succeeded(ctx, moe_weight_describe(ctx, format, experts, n, k, &weight)))
        return NULL;
    return parts_of(&weight);
}

/* The arguments are a context, the op to name in messages, and a weight. */
static bool read_question(PyObject *args, moe_context **ctx, moe_weight *weight) {
    const char *op;
    PyObject *dict;
    *weight = (moe_weight){0};
    return PyArg_ParseTuple(args, "O&sO", as_context, ctx, &op, &dict) &&
           read_fields(op, weight_fields, dict, weight);
}

PyObject *describe_unpacked(PyObject *module, PyObject *args) {
    (void)module;
    moe_context *ctx;
    moe_weight packed, weight;
    if (!read_question(args, &ctx, &packed) ||
        !succeeded(ctx, moe_unpack_describe(ctx, &packed, &weight)))
        return NULL;
    return Py_BuildValue("sN{sisisi}", moe_format_name(weight.format), parts_of(&weight),
                         "group_inputs", weight.group_inputs, "group_outputs", weight.group_outputs,
                         "rotation", weight.rotation);
}

PyObject *weight_shape(PyObject *module, PyObject *args) {
    (void)module;
    moe_context *ctx;
    moe_weight weight;
    int64_t shape[3];
    if (!read_question(args, &ctx, &weight) ||
        !succeeded(ctx, moe_weight_shape(ctx, &weight, shape)))
        return NULL;
    return Py_BuildValue("LLL", (long long)shape[0], (long long)shape[1], (long long)shape[2]);
}

PyObject *pack_bytes(PyObject *module, PyObject *args) {
    (void)module;
    moe_context *ctx;
    moe_weight weight;
    size_t bytes;
    if (!read_question(args, &ctx, &weight) ||
        !succeeded(ctx, moe_pack_bytes(ctx, &weight, &bytes)))
        return NULL;
    return PyLong_FromSize_t(bytes);
}
