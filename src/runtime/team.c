#include "runtime/team.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

/* Longer than a time slice. Beside a busy process, a thread that sleeps is woken on its waker's
 * CPU, and the two then take turns to spin in the host's barriers. */
#define SPIN_NANOSECONDS 20000000
#define LOOKS 50

#define OVER 1

void moe_team_init(moe_team *team) {
    memset(team, 0, sizeof *team);
    team->cpus = moe_this_machine()->cpus;
    const char *policy = getenv("OMP_WAIT_POLICY");
    team->patience = policy && strcasecmp(policy, "passive") == 0 ? 0 : SPIN_NANOSECONDS;
    team->for_leader = team->for_servers =
        (moe_gate){.lock = PTHREAD_MUTEX_INITIALIZER, .opened = PTHREAD_COND_INITIALIZER};
}

void moe_team_destroy(moe_team *team) {
    moe_gate *const gates[] = {&team->for_leader, &team->for_servers};
    for (int i = 0; i < 2; i++) {
        pthread_mutex_destroy(&gates[i]->lock);
        pthread_cond_destroy(&gates[i]->opened);
    }
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Until the word is that value, or until it is not. Yielding would hand a whole time slice to any
 * busy process, so it sleeps instead. */
static void wait_until(bool equal, _Atomic int64_t *word, int64_t value, moe_gate *gate,
                       int64_t patience) {
    for (int64_t deadline = 0, now = -1; now < deadline;) {
        for (int i = 0; i < LOOKS; i++) {
            if ((*word == value) == equal)
                return;
            relax();
        }
        now = nanoseconds();
        deadline = deadline ? deadline : now + patience;
    }
    pthread_mutex_lock(&gate->lock);
    gate->sleepers++;
    while ((*word == value) != equal)
        pthread_cond_wait(&gate->opened, &gate->lock);
    gate->sleepers--;
    pthread_mutex_unlock(&gate->lock);
}

/* With more threads than CPUs, spinning would only keep another from its work. */
static int64_t patience_of(const moe_team *team, int32_t size) {
    return size > team->cpus ? 0 : team->patience;
}

static void wake(moe_gate *gate, int64_t count) {
    if (gate->sleepers == 0)
        return;
    pthread_mutex_lock(&gate->lock);
    const bool all = count >= gate->sleepers;
    pthread_mutex_unlock(&gate->lock);
    if (all)
        pthread_cond_broadcast(&gate->opened);
    for (int64_t i = 0; !all && i < count; i++)
        pthread_cond_signal(&gate->opened);
}

static void count_down(moe_team *team, _Atomic int64_t *counter, int64_t by) {
    if (by > 0 && atomic_fetch_sub(counter, by) == by)
        wake(&team->for_leader, 1);
}

static void work(moe_team *team, int32_t worker) {
    count_down(team, &team->unfinished, moe_loop_work(&team->loop, worker, INT64_MAX));
}

/* The call before must keep its status until all have read that. */
void moe_team_begin(moe_team *team, int32_t size) {
    wait_until(true, &team->staying, 0, &team->for_leader, patience_of(team, size));
    team->size = size;
    team->staying = size - 1;
    team->call = ((team->call >> 32) + 1) << 32 | (uint64_t)size * 2;
}

void moe_team_share(moe_team *team, moe_tasks tasks) {
    team->unfinished = tasks.count;
    moe_loop_open(&team->loop, tasks);
    team->news++;
    wake(&team->for_servers, tasks.count - 1);
    work(team, 0);
    wait_until(true, &team->unfinished, 0, &team->for_leader, patience_of(team, team->size));
}

void moe_team_end(moe_team *team, moe_status status) {
    team->size = 0;
    team->status = status;
    team->call |= OVER;
    team->news++;
    wake(&team->for_servers, INT64_MAX);
}

moe_status moe_team_serve(moe_team *team, int32_t worker, int32_t size) {
    for (;;) {
        const int64_t news = team->news;
        const uint64_t call = team->call;
        const uint32_t number = (uint32_t)(call >> 32);
        /* Or else the leader has yet to begin this thread's call. */
        const bool ours = number != team->served[worker] && (uint32_t)worker < (uint32_t)call / 2;
        if (ours && call & OVER) {
            const moe_status status = team->status;
            team->served[worker] = number;
            count_down(team, &team->staying, 1);
            return status;
        }
        if (ours)
            work(team, worker);
        wait_until(false, &team->news, news, &team->for_servers, patience_of(team, size));
    }
}
