/* A loop of tasks, which any number of threads claim one by one. */
#ifndef MOE_RUNTIME_LOOP_H
#define MOE_RUNTIME_LOOP_H

#include <moeops/context.h>
#include <stdatomic.h>

#include "runtime/fp_mode.h"
#include "runtime/machine.h"

/* Task t belongs to home t % homes. */
typedef struct moe_tasks {
    moe_task_fn run;
    void *job;
    int64_t count;
    int32_t homes;
    int32_t (*home_of)(int32_t worker);
} moe_tasks;

/* A thread may try to claim at any time, even while the next loop is being opened. It reads `tasks`
 * only once it has one, and the loop cannot end until that has run. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the counters have their own lines */
typedef struct moe_loop {
    moe_tasks tasks;
    _Atomic int32_t homes;
    int32_t (*_Atomic home_of)(int32_t worker);
    struct {
        _Alignas(MOE_CACHE_LINE) _Atomic int64_t left;
    } unclaimed[MOE_MOST_HOMES];
} moe_loop;

static inline int64_t moe_tasks_at_home(const moe_tasks *tasks, int32_t home) {
    return (tasks->count - home + tasks->homes - 1) / tasks->homes;
}

static inline void moe_loop_open(moe_loop *loop, moe_tasks tasks) {
    loop->tasks = tasks;
    atomic_store_explicit(&loop->home_of, tasks.home_of, memory_order_relaxed);
    atomic_store_explicit(&loop->homes, tasks.homes, memory_order_release);
    for (int32_t home = 0; home < tasks.homes; home++)
        atomic_store_explicit(&loop->unclaimed[home].left, moe_tasks_at_home(&tasks, home),
                              memory_order_release);
}

/* Runs up to `most` tasks, those of the worker's own home first. Returns how many. */
static inline int64_t moe_loop_work(moe_loop *loop, int32_t worker, int64_t most) {
    const int32_t homes = loop->homes, own = homes > 1 ? loop->home_of(worker) : 0;
    const moe_tasks *tasks = &loop->tasks;
    const moe_fp_mode mode = moe_fp_enter();
    int64_t done = 0;
    for (int32_t i = 0; i < homes; i++) {
        const int32_t home = (own + i) % homes;
        _Atomic int64_t *left = &loop->unclaimed[home].left;
        for (int64_t ticket; done < most && (i == 0 || *left > 0) && (ticket = (*left)--) > 0;
             done++)
            tasks->run(tasks->job, home + (moe_tasks_at_home(tasks, home) - ticket) * tasks->homes,
                       worker);
    }
    moe_fp_leave(mode);
    return done;
}

#endif
