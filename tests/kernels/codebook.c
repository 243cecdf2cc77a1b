/* The search of the WINT2 quantizer. All is in small integers, so f32 is exact and scores tie. */
#include "checks.h"

#define SEARCHES 8

typedef struct search {
    moe_codebook *book;
    moe_target *targets;
    float step;
} search;

static search random_search(int64_t largest) {
    search s = {test_memory(sizeof *s.book), test_memory(MOE_TARGETS * sizeof *s.targets),
                (float)random_int(1, 12)};
    for (int d = 0; d < 4; d++) {
        for (int p = 0; p < MOE_POINTS; p++) {
            float point = s.book->points[d][p] = (float)random_int(-largest, largest);
            s.book->squares[d][p] = point * point;
        }
        for (int t = 0; t < MOE_TARGETS; t++) {
            float weight = s.targets[t].weights[d] = (float)random_int(1, 4);
            s.targets[t].linear[d] = -2 * weight * s.step * (float)random_int(-largest, largest);
        }
    }
    return s;
}

static double score(search s, int t, int p, double step) {
    double sum = 0;
    for (int d = 0; d < 4; d++)
        sum += step * s.targets[t].weights[d] * s.book->squares[d][p] +
               s.targets[t].linear[d] * s.book->points[d][p];
    return sum;
}

static int first_best(search s, int t, int first, int count, double step) {
    int best = first;
    for (int p = first; p < first + count; p++)
        best = score(s, t, p, step) < score(s, t, best, step) ? p : best;
    return best;
}

static void check_score_steps(const moe_kernels *kernels, unsigned variant) {
    (void)variant;
    for (int i = 0; i < (is_timing() ? 1 : SEARCHES); i++) {
        search s = random_search(i % 2 ? 2 : 32);
        int32_t *starts =
            integers(TENSOR(MOE_I32, MOE_TARGETS), 0, MOE_POINTS - MOE_POINTS_TRIED).data;
        for (int t = 0; t < MOE_TARGETS; t++)
            starts[t] -= starts[t] % 8;
        starts[i] = MOE_POINTS - MOE_POINTS_TRIED;
        moe_tensor sums = TENSOR(MOE_F32, MOE_STEPS_TRIED);
        kernels->codebook.score_steps(s.book, s.targets, starts, s.step, sums.data);
        for (int more = 0; more < MOE_STEPS_TRIED; more++) {
            double step = (double)s.step + more, wanted = 0;
            for (int t = 0; t < MOE_TARGETS; t++)
                wanted += score(s, t, first_best(s, t, starts[t], MOE_POINTS_TRIED, step), step);
            assert_near(sums, more, wanted, 0);
        }
        TIMED("", (int64_t)MOE_TARGETS * MOE_POINTS_TRIED) {
            kernels->codebook.score_steps(s.book, s.targets, starts, s.step, sums.data);
        }
    }
}

static void check_nearest(const moe_kernels *kernels, unsigned variant) {
    (void)variant;
    for (int i = 0; i < (is_timing() ? 1 : SEARCHES); i++) {
        search s = random_search(i % 2 ? 2 : 32);
        uint8_t *chosen = TENSOR(MOE_U8, MOE_TARGETS).data;
        kernels->codebook.nearest(s.book, s.targets, s.step, chosen);
        for (int t = 0; t < MOE_TARGETS; t++)
            assert_int_equal(chosen[t], first_best(s, t, 0, MOE_POINTS, s.step));
        TIMED("", (int64_t)MOE_TARGETS * MOE_POINTS) {
            kernels->codebook.nearest(s.book, s.targets, s.step, chosen);
        }
    }
}

static void check_nearest_under(const moe_kernels *kernels, unsigned variant) {
    (void)variant;
    for (int32_t start = 0; start <= (is_timing() ? 0 : MOE_POINTS - MOE_POINTS_TRIED);
         start += 8) {
        search s = random_search(start % 16 ? 2 : 32);
        float *norms = TENSOR(MOE_F32, MOE_POINTS).data;
        for (int p = 0; p < MOE_POINTS; p++)
            norms[p] = (float)(score(s, 0, p, s.step) - score(s, 0, p, 0));
        assert_int_equal(kernels->codebook.nearest_under(s.book, norms, s.targets->linear, start),
                         first_best(s, 0, start, MOE_POINTS_TRIED, s.step));
        TIMED("", MOE_POINTS_TRIED) {
            kernels->codebook.nearest_under(s.book, norms, s.targets->linear, start);
        }
    }
}

const kernel codebook_kernels[] = {
    {ENTRY(codebook.nearest_under), PORTABLE | VECTOR, check_nearest_under, 0},
    {ENTRY(codebook.score_steps), PORTABLE | VECTOR, check_score_steps, 0},
    {ENTRY(codebook.nearest), PORTABLE | VECTOR, check_nearest, 0},
    {0},
};
