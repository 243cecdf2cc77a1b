#include "support/support.h"

typedef struct resource {
    void (*destroy)(void *object); /* NULL: a block of test_memory */
    void *data;
    size_t bytes;
} resource;

static resource resources[8192];
static size_t resource_count;

static void remember(resource entry) {
    assert_true(resource_count < MOE_COUNT_OF(resources));
    resources[resource_count++] = entry;
}

static size_t whole_pages(size_t bytes) {
    return (size_t)moe_round_up((int64_t)bytes, (int64_t)page_size());
}

static char *first_page(void *data, size_t bytes) {
    return (char *)data + bytes - whole_pages(bytes);
}

void *test_memory(size_t bytes) {
    size_t usable = whole_pages(bytes);
    char *pages = map_pages(usable + page_size());
    assert_non_null(pages);
    assert_true(protect_pages(pages + usable, page_size(), false));
    remember((resource){NULL, pages + usable - bytes, bytes});
    return pages + usable - bytes;
}

void *test_copy(const void *data, size_t bytes) {
    return memcpy(test_memory(bytes), data, bytes);
}

void make_read_only(void *data, size_t bytes) {
    if (bytes > 0)
        assert_true(protect_pages(first_page(data, bytes), whole_pages(bytes), true));
}

void destroy_later(void (*destroy)(void *object), void *object) {
    remember((resource){destroy, object, 0});
}

size_t memory_mark(void) {
    return resource_count;
}

void memory_release(size_t mark) {
    while (resource_count > mark) {
        resource entry = resources[--resource_count];
        if (entry.destroy)
            entry.destroy(entry.data);
        else
            unmap_pages(first_page(entry.data, entry.bytes),
                        whole_pages(entry.bytes) + page_size());
    }
}

uint64_t memory_digest(void) {
    uint64_t digest = 0;
    for (size_t i = 0; i < resource_count; i++)
        digest = hash_bytes(digest, resources[i].data, resources[i].bytes);
    return digest;
}
