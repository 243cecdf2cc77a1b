/* The functions of moeops._native that ask the library about a weight. */
#ifndef MOEOPS_PYTHON_WEIGHTS_H
#define MOEOPS_PYTHON_WEIGHTS_H

#include "fields.h"

PyObject *format_from_ggml_type(PyObject *module, PyObject *args);
PyObject *describe_weight(PyObject *module, PyObject *args);
PyObject *describe_unpacked(PyObject *module, PyObject *args);
PyObject *weight_shape(PyObject *module, PyObject *args);
PyObject *pack_bytes(PyObject *module, PyObject *args);

#endif
