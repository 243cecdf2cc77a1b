/* The ops that Python can call, with the fields of their arguments. */
#ifndef MOEOPS_PYTHON_OPS_H
#define MOEOPS_PYTHON_OPS_H

#include "fields.h"

/* Fills the named op's arguments from the dict, and runs it without the GIL. */
bool run_op(moe_context *ctx, const char *name, PyObject *dict);

/* Raises the context's last error, unless the status is MOE_OK. */
bool succeeded(const moe_context *ctx, moe_status status);

#endif
