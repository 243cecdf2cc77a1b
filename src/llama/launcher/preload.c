#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "llama/launcher/launcher.h"

void fail(int status, const char *subject, const char *reason) {
    fprintf(stderr, "moeops-llama: %s: %s\n", subject, reason);
    exit(status);
}

/* It is beside this program in a build and a wheel, or else in the folder of libraries. */
void find_plugin(char path[PATH_MAX]) {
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

/* A second copy would take every graph twice. */
static void drop_plugin(void) {
    const char *old = getenv("LD_PRELOAD");
    char *list = old ? strdup(old) : NULL, *rest = list;
    unsetenv("LD_PRELOAD");
    for (const char *item; (item = strsep(&rest, ": "));)
        if (*item && !strstr(item, PLUGIN))
            append("LD_PRELOAD", item);
    free(list);
}

static int open_command(const char *name) {
    if (strchr(name, '/'))
        return open(name, O_RDONLY | O_NONBLOCK);
    char path[PATH_MAX];
    for (const char *folder = getenv("PATH"); folder; folder = strchr(folder, ':')) {
        folder += *folder == ':';
        snprintf(path, sizeof path, "%.*s/%s", (int)strcspn(folder, ":"), folder, name);
        if (access(path, X_OK) == 0)
            return open(path, O_RDONLY | O_NONBLOCK);
    }
    return -1;
}

/* Such a program names no dynamic loader, so nothing reads LD_PRELOAD. */
static bool is_static(const char *name) {
    const int file = open_command(name);
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    bool found = pread(file, &header, sizeof header, 0) == sizeof header &&
                 memcmp(header.e_ident, ELFMAG "\2", SELFMAG + 1) == 0;
    for (size_t i = 0; found && i < header.e_phnum; i++)
        found = pread(file, &segment, sizeof segment,
                      (off_t)(header.e_phoff + i * sizeof segment)) == sizeof segment &&
                segment.p_type != PT_INTERP;
    if (file >= 0)
        close(file);
    return found;
}

static _Noreturn void run(char **command) {
    execvp(command[0], command);
    fail(errno == ENOENT ? NOT_FOUND : CANNOT_RUN, command[0], strerror(errno));
}

void run_without_plugin(char **command) {
    drop_plugin();
    run(command);
}

void run_with_plugin(char **command) {
    char path[PATH_MAX];
    find_plugin(path);
    if (strpbrk(path, ":;$"))
        fail(OWN_FAILURE, path, "the dynamic loader cannot take a path with ':', ';' or '$'");
    drop_plugin();
    if (strchr(path, ' ')) {
        /* LD_PRELOAD splits at spaces, and the search path does not. */
        *strrchr(path, '/') = '\0';
        append("LD_LIBRARY_PATH", path);
        append("LD_PRELOAD", PLUGIN);
    } else {
        append("LD_PRELOAD", path);
    }
    if (is_static(command[0]))
        fprintf(stderr,
                "moeops: %s is a static program, so it runs without moeops; use one of "
                "llama.cpp's release builds, or build it with -DBUILD_SHARED_LIBS=ON\n",
                command[0]);
    run(command);
}
