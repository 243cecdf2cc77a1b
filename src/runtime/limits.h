/* How much memory and CPU time the process may take. Only Linux tells; elsewhere there is no limit.
 */
#ifndef MOE_RUNTIME_LIMITS_H
#define MOE_RUNTIME_LIMITS_H

#include <stdbool.h>

/* These read /proc and the cgroups' files under `root`, which is "" but in tests. */

/* In bytes: the least that the machine, the process's cgroup or any of its ancestors has left.
 * Cached pages of files count as free. */
double moe_free_memory(const char *root);

/* In CPUs: the least of those cgroups' quotas. */
double moe_cpu_quota(const char *root);

/* Whether pages count against a limit before they are touched. */
bool moe_is_address_space_limited(const char *root);

#endif
