/* How much more memory the process may take. */
#ifndef MOE_LLAMA_WEIGHTS_MEMORY_H
#define MOE_LLAMA_WEIGHTS_MEMORY_H

#include <stdbool.h>

/* Both read /proc and the cgroups' files under `root`, which is "" but in tests. */

/* In bytes: the least that the machine, the process's cgroup or any of its ancestors has left.
 * Cached pages of files count as free. */
double free_memory(const char *root);

/* Whether pages count against a limit before they are touched. */
bool is_address_space_limited(const char *root);

#endif
