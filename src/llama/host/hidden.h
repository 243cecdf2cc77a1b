/* A ggml that is linked into a program or a library calls no hook, so nothing else would notice it.
 */
#ifndef MOE_LLAMA_HOST_HIDDEN_H
#define MOE_LLAMA_HOST_HIDDEN_H

#include <stdbool.h>

bool program_holds_ggml(void);

#endif
