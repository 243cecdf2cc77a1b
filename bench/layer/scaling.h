/* How the layer would spread over more cores than this machine has. */
#ifndef BENCH_SCALING_H
#define BENCH_SCALING_H

#include "layer/layer.h"

void bench_scaling(const char *backend, int32_t workers, const layer_options *options);

#endif
