/* The part of ggml's interface that the plug-in uses, which is public but for gg_graph. It is
 * declared here, and not included, because one build serves whichever ggml a program brings, and a
 * wheel is built without any. check.c tests it against that ggml before anything relies on it. */
#ifndef MOE_LLAMA_HOST_ABI_H
#define MOE_LLAMA_HOST_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    GG_DIMS = 4,
    GG_PARAMS = 16,
    GG_SOURCES = 10,
    GG_NAME_BYTES = 64
};
enum {
    GG_SUCCESS = 0,
    GG_FAILED = -1,
    GG_ALLOC_FAILED = -2
};
enum {
    GG_F32 = 0,
    GG_I32 = 26
};
enum {
    GG_FLAG_INPUT = 1,
    GG_FLAG_OUTPUT = 2,
    GG_DEVICE_CPU = 0,
    GG_DEVICE_ACCELERATOR = 3,
    GG_USAGE_ANY = 0,
    GG_USAGE_WEIGHTS = 1,
    GG_ALL_THREADS = -1
};

typedef struct gg_arena gg_arena;
typedef struct gg_backend gg_backend;
typedef struct gg_buffer gg_buffer;
typedef struct gg_device gg_device;
typedef struct gg_cpu_plan gg_cpu_plan;
typedef struct gg_scheduler gg_scheduler;

/* Axes go from the innermost out: `ne` has their lengths, and `nb` their strides in bytes. */
typedef struct gg_tensor {
    int32_t type;
    gg_buffer *buffer;
    int64_t ne[GG_DIMS];
    size_t nb[GG_DIMS];
    int32_t op, params[GG_PARAMS], flags;
    struct gg_tensor *src[GG_SOURCES], *viewed;
    size_t view_offset;
    void *data;
    char name[GG_NAME_BYTES];
    void *extra; /* in a CPU_REPACK buffer, it makes ggml read the data as repacked */
    char unused[8];
} gg_tensor;

/* Its first fields. The last four are a hash table of all its tensors: see graphs.h. */
typedef struct gg_graph {
    int capacity, node_count, leaf_count;
    gg_tensor **nodes, **unused[3];
    int32_t *readers;
    size_t slots;
    uint32_t *used;
    gg_tensor **tensors;
} gg_graph;

typedef struct gg_arena_options {
    size_t bytes;
    void *memory;
    bool without_data;
} gg_arena_options;

typedef void (*gg_custom_fn)(gg_tensor *node, int ith, int nth, void *user);

/* Each field is the function of that name, with "ggml_" in front. */
typedef struct gg_functions {
    gg_device *(*backend_get_device)(gg_backend *);
    int (*backend_dev_type)(gg_device *);
    bool (*backend_dev_offload_op)(gg_device *, const gg_tensor *);
    bool (*backend_dev_supports_op)(gg_device *, const gg_tensor *);
    const char *(*backend_buffer_name)(gg_buffer *);
    size_t (*backend_buffer_get_size)(gg_buffer *);
    int (*backend_buffer_get_usage)(gg_buffer *);
    bool (*backend_buffer_is_host)(gg_buffer *);
    int (*backend_sched_get_n_backends)(gg_scheduler *);
    gg_backend *(*backend_sched_get_backend)(gg_scheduler *, int);
    gg_backend *(*backend_sched_get_tensor_backend)(gg_scheduler *, const gg_tensor *);
    const char *(*op_name)(int32_t);
    const char *(*op_desc)(const gg_tensor *);
    const char *(*type_name)(int32_t);
    size_t (*row_size)(int32_t, int64_t);
    size_t (*nbytes)(const gg_tensor *);
    bool (*is_contiguous)(const gg_tensor *);

    /* For check.c alone. */
    size_t (*tensor_overhead)(void);
    gg_arena *(*init)(gg_arena_options);
    void (*free)(gg_arena *);
    gg_tensor *(*new_tensor_2d)(gg_arena *, int32_t, int64_t, int64_t);
    gg_tensor *(*view_1d)(gg_arena *, gg_tensor *, int64_t, size_t);
    gg_tensor *(*custom_4d)(gg_arena *, int32_t, int64_t, int64_t, int64_t, int64_t, gg_tensor **,
                            int, gg_custom_fn, int, void *);
    void *(*get_data)(const gg_tensor *);
    const char *(*get_name)(const gg_tensor *);
    void (*set_output)(gg_tensor *);
    gg_graph *(*new_graph_custom)(gg_arena *, size_t, bool);
    void (*build_forward_expand)(gg_graph *, gg_tensor *);
    gg_tensor **(*graph_nodes)(gg_graph *);
    gg_backend *(*backend_dev_init)(gg_device *, const char *);
    void (*backend_free)(gg_backend *);
    int (*backend_graph_compute)(gg_backend *, gg_graph *);
    bool (*backend_supports_op)(gg_backend *, const gg_tensor *);
} gg_functions;

#endif
