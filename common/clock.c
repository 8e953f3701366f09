#include "common/clock.h"

#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

/* Short waits are the common ones and a sleep would lengthen them; long ones should not burn a
 * core that a peer could use. */
static const double busy_seconds = 0.02, shortest_nap = 50e-6;
/* On a crowded machine naps grow with the wait, and so lengthen it by a sixteenth at most. */
static const double crowded_nap_share = 1.0 / 16, longest_nap = 1e-3;

static atomic_bool is_crowded;
static double program_start;

static double read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double dp_now(void) {
    return read_clock(CLOCK_MONOTONIC);
}

double dp_wall_time(void) {
    return read_clock(CLOCK_REALTIME);
}

__attribute__((constructor)) static void note_start(void) {
    program_start = dp_now();
}

double dp_program_start(void) {
    return program_start;
}

dp_poll dp_poll_start(void) {
    return (dp_poll){dp_now()};
}

double dp_poll_pause(const dp_poll *poll) {
    double waited = dp_now() - poll->start;
    double nap = is_crowded ? fmin(waited * crowded_nap_share, longest_nap) : 0;
    if (waited < (is_crowded ? shortest_nap : busy_seconds))
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = (long)(1e9 * fmax(nap, shortest_nap))}, NULL);
    return waited;
}

void dp_poll_never_spin(void) {
    is_crowded = true;
}
