/* test_kernels                    checks each kernel, at the level that introduces it
 * test_kernels --bench [PATTERN]  times those with PATTERN in their title, such as Q4_0 or avx2 */
#include <stdio.h>
#include <stdlib.h>

#include "checks.h"

#define MOST_TRIALS 1024

typedef struct trial {
    char title[96];
    const level *at;
    const kernel *entry;
    test_body body;
} trial;

static trial trials[MOST_TRIALS];
static int trial_count;

const kernel *kernel_at(int index) {
    static const kernel *const tables[] = {row_kernels,     codebook_kernels, route_kernels,
                                           scatter_kernels, kv_kernels,       attention_kernels,
                                           matmul_kernels};
    for (int t = 0; t < MOE_COUNT_OF(tables); t++)
        for (const kernel *entry = tables[t]; entry->name; entry++)
            if (index-- == 0)
                return entry;
    return NULL;
}

static void run_trial(const void *data) {
    const trial *t = data;
    moe_kernels kernels = kernels_of(t->at);
    t->entry->check(&kernels, t->entry->variant);
}

static void add_trials(const kernel *entry, const char *pattern) {
    const char *only = getenv("MOEOPS_TEST_BACKEND");
    const level *at;
    for (int l = 0; (at = level_at(l)); l++) {
        if (!introduces(at, entry) || (only && only[0] && strcmp(only, at->backend) != 0))
            continue;
        assert_true(trial_count < MOST_TRIALS);
        trial *t = &trials[trial_count];
        *t = (trial){.at = at, .entry = entry, .body = {t->title, .with_data = run_trial, t}};
        snprintf(t->title, sizeof t->title, "%s %s", entry->name, at->name);
        trial_count += strstr(t->title, pattern) != NULL;
    }
}

static void time_trials(void) {
    if (trial_count == 0)
        fail_msg("%s", "No kernel's title has that pattern");
    for (const trial *t = trials; t < trials + trial_count; t++) {
        size_t mark = memory_mark();
        seed_random(t->entry->name);
        start_timing(t->title);
        run_trial(t);
        memory_release(mark);
    }
}

static int check_trials(void) {
    const struct CMUnitTest tables[] = {
        TEST(each_level_has_its_kernels),  TEST(no_kernel_is_unknown),
        TEST(no_level_is_unknown),         TEST(each_packing_fits_its_encoding),
        TEST(misfit_packings_are_noticed),
    };
    for (int l = 0; level_at(l); l++)
        printf("Level %s\n", level_at(l)->name);
    if (cmocka_run_group_tests(tables, NULL, NULL) != 0)
        return 1;
    static struct CMUnitTest tests[MOST_TRIALS];
    for (int i = 0; i < trial_count; i++)
        tests[i] = (struct CMUnitTest){trials[i].title, run_body, NULL, clean_up, &trials[i].body};
    return _cmocka_run_group_tests("kernels", tests, (size_t)trial_count, NULL, NULL) != 0;
}

int main(int argc, char **argv) {
    if (argc > 3 || (argc > 1 && strcmp(argv[1], "--bench") != 0)) {
        fprintf(stderr, "Usage: %s [--bench [PATTERN]]\n", argv[0]);
        return 2;
    }
    for (int i = 0; kernel_at(i); i++)
        add_trials(kernel_at(i), argc > 2 ? argv[2] : "");
    const struct CMUnitTest bench[] = {TEST(time_trials)};
    return argc > 1 ? cmocka_run_group_tests(bench, NULL, NULL) : check_trials();
}
