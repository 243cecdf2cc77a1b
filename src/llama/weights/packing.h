/* The threads and the memory for packing, which happens outside any graph. */
#ifndef MOE_LLAMA_WEIGHTS_PACKING_H
#define MOE_LLAMA_WEIGHTS_PACKING_H

#include <moeops/moeops.h>

/* NULL if it cannot be packed. */
void *pack_weight(moe_weight weight, size_t *bytes);
void unpack_weight(moe_weight packed, moe_weight plain);
void free_packed(const void *memory, size_t bytes);

/* If these bytes are in a mapped file, they stop counting as the process's memory. */
void leave_mapped_pages(const void *start, size_t bytes);

#endif
