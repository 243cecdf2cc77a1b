#include "support/system.h"

#include <stdlib.h>

#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

size_t page_size(void) {
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return system.dwPageSize;
}

void *map_pages(size_t bytes) {
    return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void unmap_pages(void *pages, size_t bytes) {
    (void)bytes;
    VirtualFree(pages, 0, MEM_RELEASE);
}

bool protect_pages(void *pages, size_t bytes, bool readable) {
    DWORD before;
    return VirtualProtect(pages, bytes, readable ? PAGE_READONLY : PAGE_NOACCESS, &before);
}

void set_variable(const char *name, const char *value) {
    _putenv_s(name, value ? value : "");
}

#else

#include <sys/mman.h>
#include <unistd.h>

size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

void *map_pages(size_t bytes) {
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

void unmap_pages(void *pages, size_t bytes) {
    munmap(pages, bytes);
}

bool protect_pages(void *pages, size_t bytes, bool readable) {
    return mprotect(pages, bytes, readable ? PROT_READ : PROT_NONE) == 0;
}

void set_variable(const char *name, const char *value) {
    if (value)
        setenv(name, value, 1);
    else
        unsetenv(name);
}

#endif
