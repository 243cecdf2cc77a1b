/* Finds the ggml behind the hooks. RTLD_NEXT would miss one that Python loaded privately. */
#include "llama/host/host.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Every ggml with backends has this, and we do not. */
#define LANDMARK "ggml_backend_buffer_get_size"
#define FUNCTION(name)                                                                             \
    { "ggml_" #name, offsetof(gg_functions, name) }

static const struct {
    const char *name;
    size_t offset;
} functions[] = {
    FUNCTION(backend_graph_compute_async),
    FUNCTION(backend_sched_graph_compute_async),
    FUNCTION(backend_dev_supports_op),
    FUNCTION(backend_tensor_set),
    FUNCTION(backend_tensor_get),
    FUNCTION(backend_buffer_free),
    FUNCTION(backend_get_device),
    FUNCTION(backend_dev_type),
    FUNCTION(backend_buffer_name),
    FUNCTION(backend_buffer_get_size),
    FUNCTION(backend_buffer_get_usage),
    FUNCTION(backend_buffer_is_host),
    FUNCTION(graph_n_nodes),
    FUNCTION(graph_nodes),
    FUNCTION(op_name),
    FUNCTION(op_desc),
    FUNCTION(type_name),
    FUNCTION(row_size),
    FUNCTION(nbytes),
    FUNCTION(is_contiguous),
    FUNCTION(tensor_overhead),
    FUNCTION(init),
    FUNCTION(free),
    FUNCTION(new_tensor_2d),
    FUNCTION(view_1d),
    FUNCTION(custom_4d),
    FUNCTION(get_data),
    FUNCTION(get_name),
    FUNCTION(set_output),
    FUNCTION(new_graph_custom),
    FUNCTION(backend_dev_init),
    FUNCTION(backend_free),
    FUNCTION(backend_graph_compute),
    FUNCTION(backend_supports_op),
};
_Static_assert(sizeof functions / sizeof *functions == sizeof(gg_functions) / sizeof(void *),
               "a function is not listed");

void say(const char *format, ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "moeops: %s\n", line);
}

void *open_library_at(const void *address) {
    Dl_info info;
    return address && dladdr(address, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
                                             : NULL;
}

static int find_by_name(struct dl_phdr_info *object, size_t size, void *address) {
    (void)size;
    bool found = strstr(object->dlpi_name, "libggml-base");
    if (found)
        *(const void **)address = object->dlpi_phdr;
    return found;
}

/* After a tail call, the caller may be code that links no ggml, such as libffi. */
static void *open_ggml(void *caller) {
    void *own = open_library_at(caller);
    const void *address = own ? dlsym(own, LANDMARK) : NULL;
    if (!address)
        address = dlsym(RTLD_DEFAULT, LANDMARK);
    if (!address)
        dl_iterate_phdr(find_by_name, &address);
    return open_library_at(address);
}

static host *create(void *library) {
    host *h = library ? calloc(1, sizeof *h) : NULL;
    if (!h) {
        /* The call cannot even be passed on. */
        say("cannot find the ggml that this program calls; run it without moeops-llama");
        exit(EXIT_FAILURE);
    }
    h->library = library;
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        void *address = dlsym(library, functions[i].name);
        memcpy((char *)&h->gg + functions[i].offset, &address, sizeof address);
        if (!address && !h->missing)
            h->missing = functions[i].name;
    }
    return h;
}

/* Takes `fresh`, and returns the one host of its library. */
static host *enlist(host *fresh) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static host *hosts;
    pthread_mutex_lock(&lock);
    host *h = hosts;
    while (h && h->library != fresh->library)
        h = h->next;
    if (h) {
        free(fresh);
    } else {
        fresh->next = hosts;
        h = hosts = fresh;
    }
    pthread_mutex_unlock(&lock);
    return h;
}

host *host_of(void *caller) {
    enum {
        SITES = 256
    };
    static _Thread_local struct {
        void *caller;
        host *host;
    } seen[SITES];
    size_t i = 0;
    while (i < SITES - 1 && seen[i].caller && seen[i].caller != caller)
        i++;
    if (seen[i].caller != caller || !seen[i].host) {
        seen[i].host = enlist(create(open_ggml(caller)));
        seen[i].caller = caller;
    }
    return seen[i].host;
}
