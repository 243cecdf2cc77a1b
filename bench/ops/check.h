/* Checks a workload's result before it is timed. */
#ifndef BENCH_OPS_CHECK_H
#define BENCH_OPS_CHECK_H

#include "ops/workloads.h"

/* An inexact op may miss its tolerance on this share of the rows, since one rounding decides a near
 * tie between two experts. */
#define STRAY_ROWS 1e-3

/* Runs the workload on copies of the outputs, and exits unless the reference backend agrees. The
 * result shares its inputs with `data`. */
operands checked_result(moe_context *ctx, const op_workload *workload, const operands *data);

void free_outputs(const operands *data);

#endif
