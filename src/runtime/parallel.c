/* All of the library's OpenMP is in this file. */
#include "runtime/parallel.h"

#include "runtime/fp_mode.h"

#define TASKS_PER_THREAD 8

int64_t moe_task_count(const moe_context *ctx, int64_t items, int64_t cost) {
    int64_t worthwhile = moe_saturating_mul(items, cost) / ctx->grain;
    int64_t tasks = moe_min(moe_min(worthwhile, items), (int64_t)ctx->threads * TASKS_PER_THREAD);
    if (tasks > ctx->threads)
        tasks -= tasks % ctx->threads;
    return ctx->threads > 1 ? moe_max(tasks, 1) : 1;
}

typedef struct loop {
    moe_task_fn run;
    void *job;
} loop;

static void run_in_default_mode(void *job, int64_t task, int32_t worker) {
    const loop *work = job;
    moe_fp_mode mode = moe_fp_enter();
    work->run(work->job, task, worker);
    moe_fp_leave(mode);
}

#ifdef _OPENMP

#include <omp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A forked child inherits OpenMP's record of its threads but not the threads, and would wait for
 * them for ever. The host may have started them, so the watch begins when the library is loaded. */
static bool forked;

#ifndef _WIN32

#include <pthread.h>

static void note_fork(void) {
    forked = true;
}

/* For a fork that came before the library was loaded, Linux keeps a flag: "forked but no exec". It
 * is the ninth field of the process's status, whose second is a name in brackets. */
static bool forked_before_loading(void) {
#ifdef __linux__
    char line[256] = "";
    FILE *file = fopen("/proc/self/stat", "re");
    if (file) {
        line[fread(line, 1, sizeof line - 1, file)] = '\0';
        fclose(file);
    }
    const char *field = strrchr(line, ')');
    for (int i = 2; field && i < 9; i++)
        field = strchr(field + 1, ' ');
    return field && (strtoul(field, NULL, 10) & 0x40);
#else
    return false;
#endif
}

__attribute__((constructor)) static void watch_for_fork(void) {
    forked = forked_before_loading();
    pthread_atfork(NULL, NULL, note_fork);
}

#endif

static bool run_on_own_threads(int32_t threads, int64_t tasks, loop *work) {
    if (forked)
        return false;
    /* Tasks are claimed one by one, so that any number of granted threads finishes them. The team
     * keeps its size when tasks are few, because a runtime may end the threads that it leaves out.
     */
    _Atomic int64_t next = 0;
#pragma omp parallel num_threads(threads)
    {
        int32_t worker = omp_get_thread_num();
        for (int64_t task; (task = atomic_fetch_add(&next, 1)) < tasks;)
            run_in_default_mode(work, task, worker);
    }
    return true;
}

int32_t moe_default_threads(void) {
    int64_t threads = moe_min(omp_get_max_threads(), omp_get_thread_limit());
    return forked ? 1 : (int32_t)moe_clamp(threads, 1, MOE_MAX_THREADS);
}

bool moe_has_own_threads(void) {
    return !forked;
}

#else

static bool run_on_own_threads(int32_t threads, int64_t tasks, loop *work) {
    (void)threads, (void)tasks, (void)work;
    return false;
}

int32_t moe_default_threads(void) {
    return 1;
}

bool moe_has_own_threads(void) {
    return false;
}

#endif

void moe_parallel_for(const moe_context *ctx, int64_t tasks, moe_task_fn run, void *job) {
    if (tasks > 1 && ctx->threads > 1) {
        loop work = {run, job};
        if (ctx->team->size > 0) {
            moe_team_share(ctx->team, tasks, run_in_default_mode, &work);
            return;
        }
        if (ctx->parallel_for) {
            ctx->parallel_for(ctx->pool, run_in_default_mode, &work, tasks);
            return;
        }
        if (run_on_own_threads(ctx->threads, tasks, &work))
            return;
    }
    for (int64_t task = 0; task < tasks; task++)
        run(job, task, 0);
}
