/* PyTorch as a child process. pytorch_driver.py describes what the two say. */
#ifndef BENCH_OPS_PYTORCH_H
#define BENCH_OPS_PYTORCH_H

#include "ops/workloads.h"

/* A turn is one call to warm up, then calls for at least this long. */
#define TURN_MS 20

typedef struct pytorch pytorch;

pytorch *pytorch_start(const char *python, int threads);
void pytorch_stop(pytorch *peer);

/* Hands over the data, and exits unless each of PyTorch's formulations gives `result`. Returns the
 * name of the fastest, valid until the next load. */
const char *pytorch_load(pytorch *peer, const op_workload *workload, const operands *data,
                         const operands *result);

/* The ms per call of one turn. It starts once our threads sleep, and returns once PyTorch's do. */
double pytorch_turn(pytorch *peer);

#endif
