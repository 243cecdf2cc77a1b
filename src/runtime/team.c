/* Every thread goes through the same meetings, two for each loop and two at the end. So none can
 * start the next call while another still reads this one's status. */
#include "runtime/team.h"

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#define sched_yield SwitchToThread
#else
#include <sched.h>
#endif

/* After so many looks, a waiting thread gives its core to any that has work. */
#define SPINS 2000

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void meet(moe_team *team, int32_t size) {
    uint32_t meeting = team->meetings;
    if (++team->arrived == size) {
        team->arrived = 0;
        team->meetings++;
    }
    for (int64_t looks = 0; team->meetings == meeting; looks++)
        if (looks < SPINS)
            relax();
        else
            sched_yield();
}

static void take_tasks(moe_team *team, int32_t worker) {
    for (int64_t task; (task = team->next_task++) < team->tasks;)
        team->run(team->job, task, worker);
}

void moe_team_share(moe_team *team, int64_t tasks, moe_task_fn run, void *job) {
    team->run = run;
    team->job = job;
    team->tasks = tasks;
    team->next_task = 0;
    meet(team, team->size);
    take_tasks(team, 0);
    meet(team, team->size);
}

void moe_team_dismiss(moe_team *team, moe_status status) {
    int32_t size = team->size;
    team->size = 0;
    team->run = NULL;
    team->status = status;
    meet(team, size);
    meet(team, size);
}

moe_status moe_team_serve(moe_team *team, int32_t worker, int32_t size) {
    for (;;) {
        meet(team, size);
        bool dismissed = !team->run;
        moe_status status = team->status;
        if (!dismissed)
            take_tasks(team, worker);
        meet(team, size);
        if (dismissed)
            return status;
    }
}
