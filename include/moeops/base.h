/* What the other headers have in common: the version, linkage and statuses. */
#ifndef MOEOPS_BASE_H
#define MOEOPS_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MOE_VERSION "0.2.0"

/* On Windows, users of the DLL and of the static library need no definition of their own. */
#if defined(MOE_BUILDING_DLL)
#define MOE_EXPORT __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define MOE_EXPORT __attribute__((visibility("default")))
#else
#define MOE_EXPORT
#endif

#ifdef __cplusplus
#define MOE_API extern "C" MOE_EXPORT
#else
#define MOE_API MOE_EXPORT
#endif

typedef enum moe_status {
    MOE_OK = 0,
    MOE_ERR_ARGUMENT = 1, /* a missing or surplus field, a bad enum or scalar, bad data pointer */
    MOE_ERR_DTYPE = 2,    /* a dtype that the field does not take */
    MOE_ERR_SHAPE = 3,    /* also strides, divisibility and limits */
    MOE_ERR_INDEX = 4,    /* a bad value in an index tensor */
    MOE_ERR_ALIAS = 5,    /* an output overlaps itself or another tensor */
    MOE_ERR_UNSUPPORTED = 6, /* valid, but this build, CPU or op cannot do it */
    MOE_ERR_MEMORY = 7,      /* the allocator returned NULL */
    MOE_ERR_INTERRUPTED = 8, /* the caller asked moe_quantize to stop */
} moe_status;

/* The enumerator's own name, such as "MOE_ERR_SHAPE". Never NULL. */
MOE_API const char *moe_status_name(moe_status status);

/* The MOE_VERSION that the library was built with. */
MOE_API const char *moe_version(void);

/* C++ has no compound literals, so there each op also takes its arguments by reference. */
#ifdef __cplusplus
#define MOE_CXX_OVERLOAD(op)                                                                       \
    inline moe_status op(moe_context *ctx, const op##_args &args) {                                \
        return op(ctx, &args);                                                                     \
    }
#else
#define MOE_CXX_OVERLOAD(op)
#endif

#endif
