/* The module's functions on contexts. */
#ifndef MOEOPS_PYTHON_CONTEXT_H
#define MOEOPS_PYTHON_CONTEXT_H

#include "fields.h"

PyObject *create_context(PyObject *module, PyObject *dict);
PyObject *set_threads(PyObject *module, PyObject *args);
PyObject *reserve(PyObject *module, PyObject *args);
PyObject *room_for_packing(PyObject *module, PyObject *unused);
PyObject *trim(PyObject *module, PyObject *capsule);
PyObject *scratch_bytes(PyObject *module, PyObject *capsule);
PyObject *layer_scratch_bytes(PyObject *module, PyObject *args);

#endif
