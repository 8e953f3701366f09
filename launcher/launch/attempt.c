#include "launcher/launch/attempt.h"

#include <math.h>
#include <signal.h>

#include "common/clock.h"
#include "common/outlet.h"
#include "common/process.h"
#include "common/stop.h"
#include "common/units.h"
#include "launcher/launch/reaper.h"
#include "launcher/launch/reports.h"
#include "launcher/launch/signals.h"

/* A job that is asked to stop gets this long to become ready. Until then it has nothing to lose. */
static const double time_to_get_ready = 20;
static const double time_after_outcome = 15;
/* mpirun waits for ever for a host that takes the connection and then says nothing. */
static const double least_time_to_start = 120;
/* This is added to comm.timeout, so that the ranks, which can say more, speak first. */
static const double extra_silence = 3;
static const double longest_look = 2; /* A longer one means that launch itself was suspended. */

typedef struct {
    dp_reaper reaper;
    dp_reports reports;
    bool has_passed_stop, is_frozen;
    double timeout, outcome_at, start_deadline;
    double looked_at, silence;
    int64_t signs_of_life;
} attempt;

/* Until the ranks are ready, mpirun loses these signals or the job dies of them. */
static void pass_requests_on(attempt *a) {
    if (!a->reports.is_ready || a->reports.has_outcome || a->has_passed_stop)
        return;
    a->has_passed_stop = dp_stop_requested() != DP_OK;
    if (a->has_passed_stop)
        dp_reaper_signal(&a->reaper, SIGUSR1);
    else if (dp_save_take_request())
        dp_reaper_signal(&a->reaper, SIGUSR2);
}

static bool has_failed_to_start(const attempt *a) {
    return !a->reports.is_ready && dp_now() > a->start_deadline;
}

/* Ranks watch each other, but nothing else would notice a lone rank freezing, or all at once. */
static void listen_for_life(attempt *a) {
    double passed = fmin(dp_now() - a->looked_at, longest_look);
    bool is_silent = a->signs_of_life > 0 && a->signs_of_life == a->reports.signs_of_life;
    a->silence = is_silent ? a->silence + passed : 0;
    a->signs_of_life = a->reports.signs_of_life;
    a->looked_at = dp_now();
    a->is_frozen |= !a->reports.has_outcome && a->silence > a->timeout + extra_silence;
}

/* The job's stdout may be its result, so it waits for a slow reader until it is asked to stop. */
static void await_reader(void) {
    while (dp_outlet_is_stalled(DP_OUTLET_STDOUT) && dp_stop_requested() == DP_OK)
        dp_signals_wait(-1, 0.05);
}

static bool is_overdue(const attempt *a) {
    if (a->is_frozen)
        return true;
    if (a->reports.has_outcome)
        return dp_now() - a->outcome_at > time_after_outcome;
    return has_failed_to_start(a) || (!a->reports.is_ready && dp_stop_requested() != DP_OK &&
                                      dp_now() - dp_stop_requested_at() > time_to_get_ready);
}

static void end_by_force(attempt *a) {
    /* mpirun waits for a lost host, and would crash on SIGHUP. */
    if (a->reports.has_outcome && !a->is_frozen)
        dp_reaper_signal(&a->reaper, SIGKILL);
    dp_reaper_end_job(&a->reaper);
}

static void follow(attempt *a) {
    for (;;) {
        /* This comes first so that the reaper's last output is read. An unkillable process
         * may hold the pipe open after that. */
        bool has_reaper = dp_process_runs(a->reaper.pid);
        bool has_output = dp_signals_wait(a->reaper.output, has_reaper ? 1 : 0);
        if (has_output ? !dp_reports_read(&a->reports, a->reaper.output) : !has_reaper)
            return;
        await_reader();
        listen_for_life(a);
        if (a->reports.has_outcome)
            a->outcome_at = fmin(a->outcome_at, dp_now());
        pass_requests_on(a);
        if (is_overdue(a))
            end_by_force(a);
    }
}

static dp_status outcome_of(const attempt *a, dp_error *err) {
    const dp_reports *reports = &a->reports;
    if (a->is_frozen) /* Ending the job may have woken the rank, which then reports a stop. */
        return dp_fail(err, DP_FAULT,
                       "no sign of life within comm.timeout (%s): rank 0 is frozen or cut off",
                       dp_duration_label(a->timeout).text);
    if (reports->outcome == DP_PREEMPTED && dp_stop_requested() == DP_STOPPED)
        return DP_STOPPED; /* The ranks saw only SIGUSR1. */
    if (reports->has_outcome)
        return reports->outcome;
    if (!reports->is_ready)
        DP_TRY(dp_stop_check(err));
    if (has_failed_to_start(a))
        return dp_fail(err, DP_FAULT,
                       "the ranks did not start within comm.timeout; is every host reachable?");
    return dp_fail(err, DP_FAULT, "the job ended without reporting an outcome");
}

dp_status dp_attempt_run(char *const *command, double timeout, int64_t *progress, dp_error *err) {
    attempt a = {.timeout = timeout,
                 .outcome_at = INFINITY,
                 .start_deadline = dp_now() + fmax(timeout, least_time_to_start)};
    dp_reports_init(&a.reports);
    DP_TRY(dp_reaper_start(command, a.reports.token, &a.reaper, err));
    follow(&a);
    dp_reaper_close(&a.reaper);
    await_reader();
    *progress = dp_max(*progress, a.reports.progress);
    return outcome_of(&a, err);
}
