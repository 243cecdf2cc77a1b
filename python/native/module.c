/* moeops._native, whose interface is in _native.pyi. It trusts the addresses that it is given. */
#include "context.h"
#include "ops.h"
#include "weights.h"

static void destroy_experts(PyObject *capsule) {
    moe_experts_destroy(PyCapsule_GetPointer(capsule, EXPERTS_CAPSULE));
}

static bool read_banks(const char *op, PyObject *list, int32_t count, moe_expert_bank *banks) {
    static const field fields[] = {
        FIELD(moe_expert_bank, gate_up),    FIELD(moe_expert_bank, gate),
        FIELD(moe_expert_bank, up),         FIELD(moe_expert_bank, down),
        FIELD(moe_expert_bank, gate_scale), FIELD(moe_expert_bank, up_scale),
        FIELD(moe_expert_bank, down_scale), {0}};
    for (int32_t b = 0; b < count; b++) {
        PyObject *bank = PyList_GetItem(list, b);
        if (!bank || !read_fields(op, fields, bank, &banks[b]))
            return false;
    }
    return true;
}

static PyObject *create_experts(PyObject *module, PyObject *args) {
    (void)module;
    static const char op[] = "moe_experts_create";
    static const field fields[] = {
        FIELD(moe_experts_desc, bank_count),
        FIELD(moe_experts_desc, activation),
        FIELD(moe_experts_desc, alpha),
        FIELD(moe_experts_desc, limit),
        FIELD(moe_experts_desc, up_offset),
        FIELD(moe_experts_desc, limit_after),
        {0},
    };
    moe_context *ctx;
    PyObject *list, *dict;
    moe_experts_desc desc = {0};
    if (!PyArg_ParseTuple(args, "O&OO", as_context, &ctx, &list, &dict) ||
        !read_fields(op, fields, dict, &desc))
        return NULL;
    moe_expert_bank *banks = PyMem_Calloc((size_t)desc.bank_count, sizeof *banks);
    if (!banks)
        return PyErr_NoMemory();
    desc.banks = banks;
    moe_experts *experts = NULL;
    PyObject *capsule = NULL;
    if (read_banks(op, list, desc.bank_count, banks) &&
        succeeded(ctx, moe_experts_create(ctx, &desc, &experts)))
        capsule = PyCapsule_New(experts, EXPERTS_CAPSULE, destroy_experts);
    if (!capsule)
        moe_experts_destroy(experts);
    PyMem_Free(banks);
    return capsule;
}

static PyObject *run(PyObject *module, PyObject *args) {
    (void)module;
    moe_context *ctx;
    const char *op;
    PyObject *dict;
    if (!PyArg_ParseTuple(args, "O&sO", as_context, &ctx, &op, &dict) || !run_op(ctx, op, dict))
        return NULL;
    Py_RETURN_NONE;
}

/* Asking for no format lets NumPy export bf16 and fp8, which the buffer protocol cannot name. */
static PyObject *address(PyObject *module, PyObject *array) {
    (void)module;
    Py_buffer buffer;
    if (PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES) != 0)
        return NULL;
    PyObject *number = PyLong_FromVoidPtr(buffer.buf);
    PyBuffer_Release(&buffer);
    return number;
}

static PyObject *backend_name(PyObject *module, PyObject *args) {
    (void)module;
    int index;
    return PyArg_ParseTuple(args, "i", &index) ? Py_BuildValue("z", moe_backend_name(index)) : NULL;
}

static bool add_constants(PyObject *module) {
    PyObject *names = PyModule_GetDict(module);
    for (moe_dtype dtype = MOE_F32; moe_dtype_size(dtype) > 0; dtype++)
        if (!put(names, moe_dtype_name(dtype), PyLong_FromLong(dtype)))
            return false;
    return put(names, "MAX_EXPERTS", PyLong_FromLong(MOE_MAX_EXPERTS)) &&
           put(names, "MAX_PROJECTIONS", PyLong_FromLong(MOE_MAX_PROJECTIONS)) &&
           put(names, "MAX_SLOTS", PyLong_FromLong(MOE_MAX_SLOTS)) &&
           put(names, "VERSION", PyUnicode_FromString(moe_version()));
}

PyMODINIT_FUNC PyInit__native(void) {
    static PyMethodDef methods[] = {
        {"address", address, METH_O, NULL},
        {"backend_name", backend_name, METH_VARARGS, NULL},
        {"create_context", create_context, METH_O, NULL},
        {"create_experts", create_experts, METH_VARARGS, NULL},
        {"describe_unpacked", describe_unpacked, METH_VARARGS, NULL},
        {"describe_weight", describe_weight, METH_VARARGS, NULL},
        {"format_from_ggml_type", format_from_ggml_type, METH_VARARGS, NULL},
        {"layer_scratch_bytes", layer_scratch_bytes, METH_VARARGS, NULL},
        {"pack_bytes", pack_bytes, METH_VARARGS, NULL},
        {"reserve", reserve, METH_VARARGS, NULL},
        {"run", run, METH_VARARGS, NULL},
        {"scratch_bytes", scratch_bytes, METH_O, NULL},
        {"set_threads", set_threads, METH_VARARGS, NULL},
        {"room_for_packing", room_for_packing, METH_NOARGS, NULL},
        {"trim", trim, METH_O, NULL},
        {"weight_shape", weight_shape, METH_VARARGS, NULL},
        {0},
    };
    static PyModuleDef definition = {
        .m_base = PyModuleDef_HEAD_INIT, .m_name = "moeops._native", .m_methods = methods};
    PyObject *module = PyModule_Create(&definition);
    if (module && !add_constants(module))
        Py_CLEAR(module);
    return module;
}
