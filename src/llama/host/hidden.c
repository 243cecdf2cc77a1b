#include "llama/host/hidden.h"

#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "llama/host/host.h"

/* Only ggml's scheduler reads this environment variable. */
#define GGML_MARK "GGML_SCHED_DEBUG"
/* Ollama's ggml is its own, but for the backends, which it loads from this path. */
#define OLLAMA_MARK "OLLAMA_LIBRARY_PATH"
#define REMEDY STOCK "; build it with -DBUILD_SHARED_LIBS=ON"

static bool in_program;

static bool holds(const struct dl_phdr_info *object, const char *mark) {
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        const void *start = (const void *)(object->dlpi_addr + segment->p_vaddr); // NOLINT
        if (segment->p_type == PT_LOAD && (segment->p_flags & (PF_R | PF_W)) == PF_R &&
            memmem(start, segment->p_filesz, mark, strlen(mark)))
            return true;
    }
    return false;
}

/* Ollama tells only its runners. Without a backend there, they use the one that is built in. */
static bool lacks_cpu_backend(void) {
    const char *folder = getenv(OLLAMA_MARK);
    bool lacks = folder;
    for (char pattern[PATH_MAX]; lacks && folder; folder = strchr(folder, ':')) {
        folder += *folder == ':';
        snprintf(pattern, sizeof pattern, "%.*s/libggml-cpu*", (int)strcspn(folder, ":"), folder);
        glob_t found;
        lacks = glob(pattern, 0, NULL, &found) != 0;
        globfree(&found);
    }
    return lacks;
}

/* The first object is the program. */
static int look_in_program(struct dl_phdr_info *program, size_t size, void *unused) {
    (void)size, (void)unused;
    in_program = holds(program, GGML_MARK);
    if (in_program && !holds(program, OLLAMA_MARK))
        say("this program's ggml is linked statically" REMEDY);
    else if (in_program && lacks_cpu_backend())
        say("this Ollama has no libggml-cpu" STOCK "; install it with its lib/ollama folder");
    return 1;
}

/* Reading every library of a large process would delay its exit, so this goes by the name. */
static int look_in_library(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)size, (void)unused;
    const char *path = library->dlpi_name;
    const bool found =
        strstr(path, "llama") && !strstr(path, "libggml") && holds(library, GGML_MARK);
    if (found)
        say("%s has its ggml linked in" REMEDY, path);
    return found;
}

__attribute__((constructor)) static void at_start(void) {
    dl_iterate_phdr(look_in_program, NULL);
}

__attribute__((destructor)) static void at_end(void) {
    if (!has_met_a_host())
        dl_iterate_phdr(look_in_library, NULL);
}

bool program_holds_ggml(void) {
    return in_program;
}
