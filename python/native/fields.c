#include "fields.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

bool raise_error(moe_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *message = PyUnicode_FromFormatV(format, values);
    va_end(values);
    PyObject *module = message ? PyImport_ImportModule("moeops._errors") : NULL;
    PyObject *error =
        module ? PyObject_CallMethod(module, "MoeError", "Os", message, moe_status_name(status))
               : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(module);
    Py_XDECREF(message);
    return false;
}

static bool wrong_type(place at, PyObject *value, const char *wanted) {
    PyErr_Clear();
    PyErr_Format(PyExc_TypeError, "%s: %s is %.80R, but must be %s", at.op, at.field, value,
                 wanted);
    return false;
}

static bool does_not_fit(place at, PyObject *value, const char *type) {
    PyErr_Clear();
    return raise_error(MOE_ERR_ARGUMENT, "%s: %s is %.80R, but must fit in %s", at.op, at.field,
                       value, type);
}

bool read_bool(place at, PyObject *value, void *target) {
    int truth = PyNumber_Check(value) ? PyObject_IsTrue(value) : -1;
    *(bool *)target = truth > 0;
    return truth >= 0 || wrong_type(at, value, "a bool");
}

bool read_int64(place at, PyObject *value, void *target) {
    int overflow;
    long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (number == -1 && PyErr_Occurred())
        return wrong_type(at, value, "an integer");
    *(int64_t *)target = number;
    return !overflow || does_not_fit(at, value, "an int64");
}

bool read_int32(place at, PyObject *value, void *target) {
    int64_t number;
    if (!read_int64(at, value, &number))
        return false;
    if (number < INT32_MIN || number > INT32_MAX)
        return does_not_fit(at, value, "an int32");
    *(int32_t *)target = (int32_t)number;
    return true;
}

bool read_float(place at, PyObject *value, void *target) {
    double number = PyFloat_AsDouble(value);
    if (number == -1 && PyErr_Occurred())
        return PyErr_ExceptionMatches(PyExc_OverflowError) ? does_not_fit(at, value, "a float32")
                                                           : wrong_type(at, value, "a number");
    /* A value that was rounded to zero would be taken for the field's default. */
    if (isfinite(number) && (fabs(number) > FLT_MAX || (number != 0 && (float)number == 0)))
        return does_not_fit(at, value, "a float32");
    *(float *)target = (float)number;
    return true;
}

bool read_string(place at, PyObject *value, void *target) {
    Py_ssize_t length;
    const char *text = PyUnicode_AsUTF8AndSize(value, &length);
    if (!text)
        return wrong_type(at, value, "a string");
    *(const char **)target = text;
    return strlen(text) == (size_t)length ||
           raise_error(MOE_ERR_ARGUMENT, "%s: %s is %.80R, but must not hold a NUL", at.op,
                       at.field, value);
}

/* `names` is indexed by the enum's values, and ends with NULL. */
static bool read_enum(place at, PyObject *value, void *target, const char *const *names) {
    const char *name;
    if (!read_string(at, value, &name))
        return false;
    for (unsigned i = 0; names[i]; i++) {
        if (strcasecmp(name, names[i]) == 0) {
            *(unsigned *)target = i;
            return true;
        }
    }
    char list[512] = "";
    for (size_t i = 0, used = 0; names[i] && used < sizeof list; i++)
        used += (size_t)snprintf(list + used, sizeof list - used, "%s%s", i ? ", " : "", names[i]);
    return raise_error(MOE_ERR_ARGUMENT, "%s: %s is %.80R, but must be one of: %s", at.op, at.field,
                       value, list);
}

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

bool read_activation(place at, PyObject *value, void *target) {
    return read_enum(at, value, target,
                     NAMES([MOE_ACT_SWIGLU] = "swiglu", [MOE_ACT_GEGLU] = "geglu",
                           [MOE_ACT_RELU2] = "relu2", [MOE_ACT_REGLU] = "reglu"));
}

bool read_cache_mode(place at, PyObject *value, void *target) {
    static const char *const names[] = {
        [MOE_CACHE_CONTIGUOUS] = "contiguous",         [MOE_CACHE_PAGED] = "paged",
        [MOE_CACHE_PAGED_BLOCK] = "paged_block",       [MOE_CACHE_PAGED_NZ] = "paged_nz",
        [MOE_CACHE_PAGED_BLOCK_NZ] = "paged_block_nz", NULL,
    };
    return read_enum(at, value, target, names);
}

bool read_format(place at, PyObject *value, void *target) {
    const char *names[64] = {0};
    for (unsigned i = 0; i + 1 < sizeof names / sizeof *names; i++)
        names[i] = moe_format_name((moe_format)i);
    return read_enum(at, value, target, names);
}

bool read_precision(place at, PyObject *value, void *target) {
    return read_enum(at, value, target,
                     NAMES([MOE_PRECISION_FAST] = "fast", [MOE_PRECISION_EXACT] = "exact"));
}

bool read_rope_style(place at, PyObject *value, void *target) {
    static const char *const names[] = {
        [MOE_ROPE_DEINTERLEAVE] = "deinterleave",
        [MOE_ROPE_HALF] = "half",
        [MOE_ROPE_PAIRS] = "pairs",
        NULL,
    };
    return read_enum(at, value, target, names);
}

bool read_score(place at, PyObject *value, void *target) {
    return read_enum(at, value, target,
                     NAMES([MOE_SCORE_SOFTMAX] = "softmax", [MOE_SCORE_SIGMOID] = "sigmoid",
                           [MOE_SCORE_SQRTSOFTPLUS] = "sqrtsoftplus"));
}

static bool read_axes(place at, PyObject *tuple, Py_ssize_t ndim, int64_t *axes) {
    for (Py_ssize_t axis = 0; axis < ndim; axis++) {
        PyObject *item = PyTuple_GetItem(tuple, axis);
        if (!item || !read_int64(at, item, &axes[axis]))
            return false;
    }
    return true;
}

bool read_tensor(place at, PyObject *value, void *target) {
    PyObject *address, *shape, *strides, *owner;
    int dtype;
    if (!PyArg_ParseTuple(value, "OiO!O!O", &address, &dtype, &PyTuple_Type, &shape, &PyTuple_Type,
                          &strides, &owner))
        return false;
    Py_ssize_t ndim = PyTuple_Size(shape);
    if (ndim > MOE_MAX_DIMS)
        return raise_error(MOE_ERR_SHAPE, "%s: %s has %zd axes, but the limit is %d", at.op,
                           at.field, ndim, MOE_MAX_DIMS);
    moe_tensor *t = target;
    *t = (moe_tensor){
        .data = PyLong_AsVoidPtr(address), .dtype = (moe_dtype)dtype, .ndim = (int32_t)ndim};
    return !PyErr_Occurred() && read_axes(at, shape, ndim, t->shape) &&
           read_axes(at, strides, ndim, t->strides);
}

const field weight_fields[] = {
    FIELD(moe_weight, format),
    FIELD(moe_weight, data),
    FIELD(moe_weight, local_scale),
    FIELD(moe_weight, super_scale),
    FIELD(moe_weight, code_scale),
    FIELD(moe_weight, code_zp),
    FIELD(moe_weight, bias),
    FIELD(moe_weight, scales),
    FIELD(moe_weight, zeros),
    FIELD(moe_weight, input_groups),
    FIELD(moe_weight, group_inputs),
    FIELD(moe_weight, group_outputs),
    FIELD(moe_weight, input_signs),
    FIELD(moe_weight, rotation),
    {0},
};

bool read_weight(place at, PyObject *value, void *target) {
    return read_fields(at.op, weight_fields, value, target);
}

bool read_experts(place at, PyObject *value, void *target) {
    const moe_experts *experts = PyCapsule_GetPointer(value, EXPERTS_CAPSULE);
    *(const moe_experts **)target = experts;
    return experts || wrong_type(at, value, "a moe_experts");
}

bool read_fields(const char *op, const field *fields, PyObject *dict, void *target) {
    if (!PyDict_Check(dict))
        return wrong_type((place){op, "a struct"}, dict, "a dict");
    PyObject *key, *value;
    for (Py_ssize_t next = 0; PyDict_Next(dict, &next, &key, &value);) {
        const char *name;
        if (!read_string((place){op, "a field's name"}, key, &name))
            return false;
        const field *found = fields;
        while (found->name && strcmp(found->name, name) != 0)
            found++;
        if (!found->name)
            return raise_error(MOE_ERR_ARGUMENT, "%s: there is no field %s", op, name);
        if (!found->read((place){op, name}, value, (char *)target + found->offset))
            return false;
    }
    return true;
}

int as_context(PyObject *capsule, void *target) {
    moe_context **ctx = target;
    *ctx = PyCapsule_GetPointer(capsule, CONTEXT_CAPSULE);
    return *ctx != NULL;
}

bool put(PyObject *dict, const char *name, PyObject *value) {
    bool stored = value && PyDict_SetItemString(dict, name, value) == 0;
    Py_XDECREF(value);
    return stored;
}
