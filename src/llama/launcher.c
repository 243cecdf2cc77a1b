/* moeops-llama: runs a command with the plug-in preloaded. */
#include <errno.h>
#include <limits.h>
#include <moeops/base.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PLUGIN "libggml-moeops.so"

/* As env(1) has them. */
enum {
    OWN_FAILURE = 125,
    CANNOT_RUN = 126,
    NOT_FOUND = 127
};

static const char usage[] =
    "Usage: moeops-llama [OPTION...] COMMAND [ARGUMENT...]\n"
    "Runs a program that uses llama.cpp, with its MoE layers and quantized matrices on libmoeops.\n"
    "\n"
    "    moeops-llama llama-server -m model.gguf\n"
    "    moeops-llama python app.py\n"
    "\n"
    "  --experts-only  leave the matrices that are not experts to llama.cpp\n"
    "  --in-place      read the weights in the mapped file, and pack none\n"
    "  --help          print this\n"
    "  --version       print the version\n";

static void fail(int status, const char *subject, const char *reason) {
    fprintf(stderr, "moeops-llama: %s: %s\n", subject, reason);
    exit(status);
}

/* It is beside this program in a build, and in the folder of libraries once installed. */
static void find_plugin(char path[PATH_MAX]) {
    static const char *const folders[] = {".", INSTALLED_FOLDER};
    char own[PATH_MAX], guess[2 * PATH_MAX];
    if (!realpath("/proc/self/exe", own))
        fail(OWN_FAILURE, "/proc/self/exe", strerror(errno));
    *strrchr(own, '/') = '\0';
    for (int i = 0; i < 2; i++) {
        snprintf(guess, sizeof guess, "%s/%s/" PLUGIN, own, folders[i]);
        if (realpath(guess, path))
            return;
    }
    fail(OWN_FAILURE, guess, strerror(errno));
}

/* Last, so that a sanitizer or an allocator that the user preloads stays first. */
static void append(const char *variable, const char *item) {
    const char *old = getenv(variable);
    char *list;
    if (asprintf(&list, "%s%s%s", old ? old : "", old && *old ? ":" : "", item) < 0 ||
        setenv(variable, list, 1))
        fail(OWN_FAILURE, variable, strerror(errno));
    free(list);
}

static void preload(char *path) {
    if (strpbrk(path, ":;$"))
        fail(OWN_FAILURE, path, "the dynamic loader cannot take a path with ':', ';' or '$'");
    if (!strchr(path, ' ')) {
        append("LD_PRELOAD", path);
        return;
    }
    /* LD_PRELOAD splits at spaces, and the search path does not. */
    *strrchr(path, '/') = '\0';
    append("LD_LIBRARY_PATH", path);
    append("LD_PRELOAD", PLUGIN);
}

int main(int argc, char **argv) {
    int first = 1;
    while (first < argc && argv[first][0] == '-') {
        const char *option = argv[first++];
        if (strcmp(option, "--") == 0)
            break;
        if (strcmp(option, "--help") == 0 || strcmp(option, "-h") == 0)
            return fputs(usage, stdout) < 0;
        if (strcmp(option, "--version") == 0)
            return puts("moeops-llama " MOE_VERSION) < 0;
        if (strcmp(option, "--experts-only") == 0)
            setenv("MOEOPS_LLAMA_EXPERTS_ONLY", "1", 1);
        else if (strcmp(option, "--in-place") == 0)
            setenv("MOEOPS_LLAMA_IN_PLACE", "1", 1);
        else
            fail(OWN_FAILURE, option, "no such option; the command comes before its own options");
    }
    if (first >= argc) {
        fputs(usage, stderr);
        return OWN_FAILURE;
    }
    char path[PATH_MAX];
    find_plugin(path);
    preload(path);
    execvp(argv[first], argv + first);
    fail(errno == ENOENT ? NOT_FOUND : CANNOT_RUN, argv[first], strerror(errno));
}
