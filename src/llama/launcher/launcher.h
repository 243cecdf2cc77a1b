#ifndef MOE_LLAMA_LAUNCHER_LAUNCHER_H
#define MOE_LLAMA_LAUNCHER_LAUNCHER_H

#include <limits.h>

#define PLUGIN "libggml-moeops.so"

/* As env(1) has them. */
enum {
    OWN_FAILURE = 125,
    CANNOT_RUN = 126,
    NOT_FOUND = 127
};

_Noreturn void fail(int status, const char *subject, const char *reason);

/* Fails if there is none. */
void find_plugin(char path[PATH_MAX]);

/* Becomes the command, with the plug-in preloaded. */
_Noreturn void run_with_plugin(char **command);
_Noreturn void run_without_plugin(char **command);

/* What follows --compare. Returns the exit status. */
int compare(char **arguments);

#endif
