/* The machine's limits, from which a workload's floor follows. Each call is one short sample. */
#ifndef BENCH_MACHINE_H
#define BENCH_MACHINE_H

#include <stdbool.h>

/* GB/s from memory, by the fastest of several access patterns. */
double sample_read_bandwidth(int threads);

/* GOPS of the backend's dot-product instruction, for int8 or for bf16 weights; 0 if it has none. */
double sample_peak(const char *backend, bool bf16, int threads);

const char *cpu_name(void);

#endif
