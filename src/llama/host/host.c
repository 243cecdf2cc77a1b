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
    FUNCTION(backend_get_device),
    FUNCTION(backend_dev_type),
    FUNCTION(backend_dev_offload_op),
    FUNCTION(backend_dev_supports_op),
    FUNCTION(backend_buffer_name),
    FUNCTION(backend_buffer_get_size),
    FUNCTION(backend_buffer_get_usage),
    FUNCTION(backend_buffer_is_host),
    FUNCTION(backend_sched_get_n_backends),
    FUNCTION(backend_sched_get_backend),
    FUNCTION(backend_sched_get_tensor_backend),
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
    FUNCTION(build_forward_expand),
    FUNCTION(graph_nodes),
    FUNCTION(backend_dev_init),
    FUNCTION(backend_free),
    FUNCTION(backend_graph_compute),
    FUNCTION(backend_supports_op),
};
_Static_assert(sizeof functions / sizeof *functions == sizeof(gg_functions) / sizeof(void *),
               "a function is not listed");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static host *hosts;

void say(const char *format, ...) {
    char line[640];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "moeops: %s\n", line);
}

/* It is never closed, so no other library can take an address that we keep. */
static void *open_library_at(const void *address) {
    Dl_info info;
    return address && dladdr(address, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
                                             : NULL;
}

static int find_by_name(struct dl_phdr_info *object, size_t size, void *name_then_address) {
    (void)size;
    const void **both = name_then_address;
    const bool found = strstr(object->dlpi_name, both[0]);
    if (found)
        both[1] = object->dlpi_phdr;
    return found;
}

static void *find_in(void *library, const char *name) {
    return library ? dlsym(library, name) : NULL;
}

/* After a tail call, the caller may be our own code, or code that links no ggml, such as libffi. */
static void *find_function(void *caller, const char *name) {
    static const char *const libraries[] = {"libggml-base", "libggml-cpu"};
    void *address = find_in(open_library_at(caller), name);
    if (!address || open_library_at(address) == open_library_at(libraries))
        address = dlsym(RTLD_NEXT, name);
    for (int i = 0; !address && i < 2; i++) {
        const void *both[] = {libraries[i], NULL};
        dl_iterate_phdr(find_by_name, both);
        address = find_in(open_library_at(both[1]), name);
    }
    return address;
}

static host *create(void *library) {
    host *h = calloc(1, sizeof *h);
    if (!h)
        return NULL;
    h->library = library;
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        void *address = find_in(library, functions[i].name);
        memcpy((char *)&h->gg + functions[i].offset, &address, sizeof address);
        if (!address && !h->missing)
            h->missing = functions[i].name;
    }
    return h;
}

/* The one host of that library. The loader is not called under our lock. */
static host *host_in(void *library) {
    static host without_memory = {.verdict = REFUSED};
    host *fresh = create(library);
    pthread_mutex_lock(&lock);
    host *h = hosts;
    while (h && h->library != library)
        h = h->next;
    if (h || !fresh) {
        free(fresh);
    } else {
        fresh->next = hosts;
        h = hosts = fresh;
    }
    pthread_mutex_unlock(&lock);
    return h ? h : &without_memory;
}

bool has_met_a_host(void) {
    pthread_mutex_lock(&lock);
    const bool met = hosts;
    pthread_mutex_unlock(&lock);
    return met;
}

call_site site_of(void *caller, const char *hook) {
    enum {
        SITES = 128
    };
    static _Thread_local struct {
        void *caller;
        const char *hook;
        call_site site;
    } seen[SITES];
    size_t i = 0;
    while (i < SITES - 1 && seen[i].hook && (seen[i].caller != caller || seen[i].hook != hook))
        i++;
    if (seen[i].caller != caller || seen[i].hook != hook) {
        void *original = find_function(caller, hook);
        void *library = open_library_at(find_function(original ? original : caller, LANDMARK));
        seen[i].site = (call_site){host_in(library), original, open_library_at(original)};
        seen[i].caller = caller;
        seen[i].hook = hook;
        if (!original)
            say("cannot find the %s that this program calls; run it without moeops-llama", hook);
    }
    return seen[i].site;
}
