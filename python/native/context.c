#include "context.h"

#include "ops.h"

static void destroy_context(PyObject *capsule) {
    moe_context_destroy(PyCapsule_GetPointer(capsule, CONTEXT_CAPSULE));
}

PyObject *create_context(PyObject *module, PyObject *dict) {
    (void)module;
    static const field fields[] = {
        FIELD(moe_context_options, threads), FIELD(moe_context_options, backend), {0}};
    moe_context_options options = {0};
    moe_context *ctx;
    if (!read_fields("moe_context_create", fields, dict, &options) ||
        !succeeded(NULL, moe_context_create(&options, &ctx)))
        return NULL;
    PyObject *capsule = PyCapsule_New(ctx, CONTEXT_CAPSULE, destroy_context);
    if (!capsule) {
        moe_context_destroy(ctx);
        return NULL;
    }
    return Py_BuildValue("Nis", capsule, moe_context_threads(ctx), moe_context_backend(ctx));
}

PyObject *set_threads(PyObject *module, PyObject *args) {
    (void)module;
    moe_context *ctx;
    int threads;
    if (!PyArg_ParseTuple(args, "O&i", as_context, &ctx, &threads) ||
        !succeeded(ctx, moe_context_set_threads(ctx, threads)))
        return NULL;
    return PyLong_FromLong(moe_context_threads(ctx));
}

PyObject *reserve(PyObject *module, PyObject *args) {
    (void)module;
    moe_context *ctx;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(args, "O&n", as_context, &ctx, &bytes) ||
        !succeeded(ctx, moe_context_reserve(ctx, (size_t)bytes)))
        return NULL;
    Py_RETURN_NONE;
}

PyObject *trim(PyObject *module, PyObject *capsule) {
    (void)module;
    moe_context *ctx;
    if (!as_context(capsule, &ctx))
        return NULL;
    moe_context_trim(ctx);
    Py_RETURN_NONE;
}

PyObject *scratch_bytes(PyObject *module, PyObject *capsule) {
    (void)module;
    moe_context *ctx;
    return as_context(capsule, &ctx) ? PyLong_FromSize_t(moe_context_scratch_bytes(ctx)) : NULL;
}

PyObject *layer_scratch_bytes(PyObject *module, PyObject *args) {
    (void)module;
    moe_context *ctx;
    PyObject *capsule;
    const moe_experts *experts;
    long long tokens, top_k;
    size_t bytes;
    if (!PyArg_ParseTuple(args, "O&OLL", as_context, &ctx, &capsule, &tokens, &top_k) ||
        !read_experts((place){"moe_layer_scratch_bytes", "experts"}, capsule, &experts) ||
        !succeeded(ctx, moe_layer_scratch_bytes(ctx, experts, tokens, top_k, &bytes)))
        return NULL;
    return PyLong_FromSize_t(bytes);
}

PyObject *room_for_packing(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyLong_FromSize_t(moe_room_for_packing());
}
