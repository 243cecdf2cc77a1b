/* All of the library's OpenMP is in this file. */
#include "runtime/parallel.h"

#include <stdlib.h>

#ifdef _OPENMP
#include <omp.h>
#endif
#ifdef __linux__
#include "runtime/files.h"
#endif

#define TASKS_PER_THREAD 8

int64_t moe_task_count(const moe_context *ctx, int64_t items, int64_t cost) {
    int64_t worthwhile = moe_saturating_mul(items, cost) / ctx->grain;
    int64_t tasks = moe_min(moe_min(worthwhile, items), (int64_t)ctx->threads * TASKS_PER_THREAD);
    if (tasks > ctx->threads)
        tasks -= tasks % ctx->threads;
    return ctx->threads > 1 ? moe_max(tasks, 1) : 1;
}

/* A forked child inherits the records of threads but not the threads, and OpenMP would wait for
 * them for ever. The host may have started those, so the watch begins when the library is loaded.
 */
static uint32_t forks;

#ifndef _WIN32

static void note_fork(void) {
    forks++;
}

/* For a fork that came before the library was loaded, Linux keeps a flag: "forked but no exec". It
 * is the ninth field of the process's status, whose second is a name in brackets. */
__attribute__((constructor)) static void watch_for_fork(void) {
#if defined(__linux__) && defined(_OPENMP)
    lines l = open_lines("", "proc/self/stat");
    const char *field = next_line(&l) ? strrchr(l.text, ')') : NULL;
    for (int i = 2; field && i < 9; i++)
        field = strchr(field + 1, ' ');
    forks = field && (strtoul(field, NULL, 10) & 0x40);
    close_lines(&l);
#endif
    pthread_atfork(NULL, NULL, note_fork);
}

#endif

int32_t moe_default_threads(void) {
    const char *variable = getenv("OMP_NUM_THREADS");
    const long asked = variable ? strtol(variable, NULL, 10) : 0;
    int64_t threads = asked > 0 ? asked : moe_this_machine()->cores;
#ifdef _OPENMP /* The host may have called omp_set_num_threads. */
    const int theirs = omp_get_max_threads();
    const int procs = omp_get_num_procs();
    const bool chosen = asked > 0 || (theirs != procs && theirs != moe_this_machine()->allowed);
    threads = chosen ? theirs : moe_min(threads, procs);
    threads = moe_min(threads, omp_get_thread_limit());
#endif
    return (int32_t)moe_clamp(threads, 1, MOE_MAX_THREADS);
}

void moe_stop_threads(moe_own_threads *own) {
    (own->forks == forks ? moe_pool_stop : moe_pool_abandon)(own->pool);
    own->pool = NULL;
}

/* Returns whether to use OpenMP; if not, the pool is ready, unless there is no memory for it.
 * OpenMP ends the process if a thread cannot start, so the pool tries each new number first. */
static bool prepare_threads(moe_own_threads *own, int32_t threads) {
    static _Thread_local int32_t proven; /* OpenMP keeps threads for each thread that calls it. */
    if (forks == 0 && threads <= proven)
        return true;
    if (own->pool && own->forks == forks && own->pool->wanted == threads)
        return false;
    moe_stop_threads(own);
    own->pool = moe_pool_start(threads);
    own->forks = forks;
#ifdef _OPENMP
    if (forks == 0 && own->pool && own->pool->started == threads) {
        moe_stop_threads(own);
        proven = threads;
        return true;
    }
#endif
    return false;
}

void moe_run_stages(const moe_context *ctx, bool worthwhile, void (*stages)(void *job), void *job) {
#ifdef _OPENMP
    moe_team *team = &ctx->own->team;
    /* The team keeps its size, because a runtime may end the threads that it leaves out. */
    if (worthwhile && ctx->threads > 1 && ctx->team->size + team->size == 0 && !ctx->parallel_for &&
        prepare_threads(ctx->own, ctx->threads)) {
#pragma omp parallel num_threads(ctx->threads)
        if (omp_get_thread_num() > 0) {
            moe_team_serve(team, omp_get_thread_num(), omp_get_num_threads());
        } else {
            moe_team_begin(team, omp_get_num_threads());
            stages(job);
            moe_team_end(team, MOE_OK);
        }
        return;
    }
#endif
    (void)ctx, (void)worthwhile;
    stages(job);
}

/* A host's pool deals out turns, and each runs whichever task suits its thread. */
static void take_turn(void *data, int64_t task, int32_t worker) {
    moe_loop *loop = data;
    if (loop->tasks.homes > 1) {
        moe_loop_work(loop, worker, 1);
        return;
    }
    const moe_fp_mode mode = moe_fp_enter();
    loop->tasks.run(loop->tasks.job, task, worker);
    moe_fp_leave(mode);
}

typedef struct one_loop {
    const moe_context *ctx;
    moe_tasks tasks;
} one_loop;

static void share(void *data) {
    const one_loop *loop = data;
    moe_team_share(&loop->ctx->own->team, loop->tasks);
}

static void run_tasks(const moe_context *ctx, moe_tasks tasks) {
    const bool shared = tasks.count > 1 && ctx->threads > 1;
    moe_team *team = ctx->team->size > 0 ? ctx->team : &ctx->own->team;
    if (shared && team->size > 0) {
        moe_team_share(team, tasks);
    } else if (shared && ctx->parallel_for) {
        moe_loop loop;
        moe_loop_open(&loop, tasks);
        ctx->parallel_for(ctx->pool, take_turn, &loop, tasks.count);
    } else if (shared && prepare_threads(ctx->own, ctx->threads)) {
        moe_run_stages(ctx, true, share, &(one_loop){ctx, tasks});
    } else if (shared && ctx->own->pool) {
        moe_team_share(&ctx->own->pool->team, tasks);
    } else {
        for (int64_t task = 0; task < tasks.count; task++)
            tasks.run(tasks.job, task, 0);
    }
}

void moe_parallel_for(const moe_context *ctx, int64_t tasks, moe_task_fn run, void *job) {
    run_tasks(ctx, (moe_tasks){run, job, tasks, 1, ctx->home_of});
}

void moe_parallel_by_home(const moe_context *ctx, int64_t tasks, moe_task_fn run, void *job) {
    run_tasks(ctx, (moe_tasks){run, job, tasks, ctx->homes, ctx->home_of});
}
