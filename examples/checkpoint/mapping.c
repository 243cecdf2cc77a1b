#include "checkpoint/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool map(mapping *file, int descriptor, problem *why) {
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return FAIL(why, "not a regular file");
    if (status.st_size == 0)
        return FAIL(why, "the file is empty");
    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED)
        return FAIL(why, "cannot map the file: %s", strerror(errno));
    *file = (mapping){bytes, (size_t)status.st_size};
    return true;
}

bool mapping_open(mapping *file, const char *path, problem *why) {
    *file = (mapping){0};
    /* Without O_NONBLOCK, a named pipe would hang here before it could be refused. */
    int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return FAIL(why, "cannot open the file: %s", strerror(errno));
    bool mapped = map(file, descriptor, why);
    close(descriptor);
    return mapped;
}

void mapping_close(mapping *file) {
    if (file->bytes)
        munmap(file->bytes, file->size);
    *file = (mapping){0};
}
