/* A panel of columns at a time. Each first takes in all the columns before it. */
#include "quantize/cholesky.h"

#include <math.h>
#include <string.h>

#include "runtime/parallel.h"

#define PANEL 32
#define TILE_ROWS 4
#define TILE_COLUMNS 2

typedef double two __attribute__((vector_size(16))); /* any 64-bit CPU has such vectors */

typedef struct panel_job {
    moe_square a;
    int64_t first, tasks;
} panel_job;

MOE_INLINE two load(const double *from) {
    two v;
    memcpy(&v, from, sizeof v);
    return v;
}

static void update_tile(moe_square a, int64_t row, int64_t column, int64_t depth) {
    const double *rows = moe_row_of(a, row), *columns = moe_row_of(a, column);
    two sums[TILE_ROWS][TILE_COLUMNS] = {{{0}}};
    for (int64_t i = 0; i < depth; i += 2) {
        UNROLL
        for (int64_t j = 0; j < (int64_t)TILE_ROWS * TILE_COLUMNS; j++) {
            const int64_t r = j / TILE_COLUMNS, c = j % TILE_COLUMNS;
            sums[r][c] += load(rows + r * a.stride + i) * load(columns + c * a.stride + i);
        }
    }
    UNROLL
    for (int64_t j = 0; j < (int64_t)TILE_ROWS * TILE_COLUMNS; j++) {
        const int64_t r = j / TILE_COLUMNS, c = j % TILE_COLUMNS;
        moe_row_of(a, row + r)[column + c] -= sums[r][c][0] + sums[r][c][1];
    }
}

static void update_rows(moe_square a, int64_t row, int64_t first) {
    for (int64_t column = first; column < first + PANEL; column += TILE_COLUMNS)
        update_tile(a, row, column, first);
}

/* What is left of an entry of the panel once the panel's columns before it are taken away. */
MOE_INLINE double remainder_of(moe_square a, int64_t row, int64_t column, int64_t first) {
    double left = moe_row_of(a, row)[column];
    for (int64_t i = first; i < column; i++)
        left -= moe_row_of(a, row)[i] * moe_row_of(a, column)[i];
    return left;
}

static bool factor_top(moe_square a, int64_t first, double least) {
    for (int64_t row = first; row < first + PANEL; row += TILE_ROWS)
        update_rows(a, row, first);
    for (int64_t row = first; row < first + PANEL; row++) {
        for (int64_t column = first; column < row; column++)
            moe_row_of(a, row)[column] =
                remainder_of(a, row, column, first) / moe_row_of(a, column)[column];
        const double pivot = remainder_of(a, row, row, first);
        if (!(pivot > least))
            return false;
        moe_row_of(a, row)[row] = sqrt(pivot);
    }
    return true;
}

static void solve_task(void *data, int64_t task, int32_t worker) {
    (void)worker;
    const panel_job *job = data;
    const moe_square a = job->a;
    const int64_t first = job->first, top = first + PANEL;
    const moe_range rows = moe_split_units(a.n - top, TILE_ROWS, job->tasks, task);
    for (int64_t row = top + rows.begin; row < top + rows.end; row += TILE_ROWS) {
        update_rows(a, row, first);
        for (int64_t column = first; column < top; column++)
            for (int64_t r = row; r < row + TILE_ROWS; r++)
                moe_row_of(a, r)[column] =
                    remainder_of(a, r, column, first) / moe_row_of(a, column)[column];
    }
}

bool moe_cholesky(moe_call *call, moe_square a, double least) {
    const moe_context *ctx = call->ctx;
    for (int64_t first = 0; first < a.n; first += PANEL) {
        if (!moe_goes_on(call) || !factor_top(a, first, least))
            return false;
        const int64_t tiles = (a.n - first - PANEL) / TILE_ROWS;
        panel_job job = {a, first, moe_task_count(ctx, tiles, (first + PANEL) * PANEL * TILE_ROWS)};
        moe_parallel_for(ctx, job.tasks, solve_task, &job);
    }
    return true;
}
