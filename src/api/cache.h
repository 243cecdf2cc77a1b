/* The checks of a cache that both its writer and its reader make. */
#ifndef MOE_API_CACHE_H
#define MOE_API_CACHE_H

#include "core/check.h"

#define MOE_CACHE_DTYPES (MOE_FLOATS | MOE_FP8S | MOE_ONLY(MOE_I8))

/* A cache, its scale and its offset; and their names, for messages. */
typedef struct moe_cache_fields {
    const moe_tensor *cache, *scale, *offset;
    const char *cache_name, *scale_name, *offset_name;
} moe_cache_fields;

/* That a checked cache has a scale if and only if it is I8 or fp8. Sets the views, which are absent
 * or [heads, length]. */
bool moe_check_cache_factors(moe_call *call, const moe_cache_fields *fields, int64_t heads,
                             int64_t length, moe_tensor *scale, moe_tensor *offset);

/* That a checked cache of four axes suits the NZ modes. */
bool moe_check_cache_tiles(moe_call *call, const char *name, const moe_tensor *cache);

#endif
