#include "trainer/report/follower.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/alloc.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/thread.h"
#include "trainer/report/prometheus.h"
#include "trainer/report/tensorboard.h"

enum { ROUND_MS = 1000, LOOK_MS = 100 };
/* A warning rests on this many seconds of steps. The first window is short, so that it warns
 * early. */
static const double first_window = 10, later_window = 60, prometheus_interval = 5;

struct dp_follower {
    char *run_dir, *prometheus;
    bool writes_board;
    int64_t kept_bytes;
    pthread_t thread;
    sem_t ending;
    atomic_bool is_abandoned;

    /* Only the thread uses the fields from here on. */
    dp_lines lines;
    dp_tensorboard board;
    dp_evidence evidence;
    dp_diagnosis diagnosis;
    json_t *latest;
    bool has_warned[DP_PROBLEM_KINDS], prometheus_fails;
    double window, prometheus_at;
};

static void mind_board(dp_follower *f, dp_status status, const dp_error *err) {
    if (status == DP_OK)
        return;
    dp_log_warning("%s; TensorBoard's files catch up at the next start", err->message);
    f->writes_board = false;
}

static void take_lines(dp_follower *f) {
    dp_error err;
    while (!f->is_abandoned && dp_lines_next(&f->lines)) {
        json_t *event = f->lines.event;
        if (f->writes_board)
            mind_board(f, dp_tensorboard_take(&f->board, &f->lines, &err), &err);
        json_object_set(f->latest, dp_word(event, "event"), event);
        if (f->lines.offset >= f->kept_bytes)
            dp_evidence_take(&f->evidence, event);
    }
    if (f->writes_board)
        mind_board(f, dp_tensorboard_flush(&f->board, &err), &err);
}

static void warn_of_problems(dp_follower *f) {
    dp_time_sums *recent = &f->evidence.recent;
    if (recent->seconds < f->window || recent->steps < 5)
        return;
    f->diagnosis = dp_diagnose(&f->evidence, recent);
    for (int i = 0; i < DP_PROBLEM_KINDS; i++) {
        if (f->diagnosis.at[i].text[0] && !f->has_warned[i])
            dp_log_warning("%s", f->diagnosis.at[i].text);
        f->has_warned[i] |= f->diagnosis.at[i].text[0] != '\0';
    }
    dp_time_sums_clear(recent);
    f->window = later_window;
}

static void write_prometheus(dp_follower *f) {
    dp_error err;
    bool fails = dp_prometheus_write(f->prometheus, f->run_dir, f->latest, &f->evidence.goodput,
                                     &f->diagnosis, &err) != DP_OK;
    if (fails && !f->prometheus_fails)
        dp_log_warning("report.prometheus: %s", err.message);
    f->prometheus_fails = fails;
    f->prometheus_at = dp_now() + prometheus_interval;
}

static void *follow(void *context) {
    dp_follower *f = context;
    dp_error err;
    dp_lines_seek_line_before(&f->lines, f->kept_bytes); /* The checkpoint's own line. */
    if (f->writes_board)
        mind_board(f, dp_tensorboard_open(&f->board, f->run_dir, f->kept_bytes, &f->lines, &err),
                   &err);
    for (bool is_last = false; !is_last;) {
        struct timespec deadline = dp_deadline_in(CLOCK_MONOTONIC, ROUND_MS);
        is_last = sem_clockwait(&f->ending, CLOCK_MONOTONIC, &deadline) == 0;
        take_lines(f);
        if (is_last)
            f->diagnosis = dp_diagnose(&f->evidence, &f->evidence.whole);
        else
            warn_of_problems(f);
        if (f->prometheus && (is_last || dp_now() >= f->prometheus_at))
            write_prometheus(f);
    }
    return NULL;
}

static void release(dp_follower *f) {
    dp_lines_close(&f->lines);
    dp_tensorboard_close(&f->board);
    dp_evidence_free(&f->evidence);
    json_decref(f->latest);
    sem_destroy(&f->ending);
    free(f->prometheus);
    free(f->run_dir);
    free(f);
}

dp_follower *dp_follower_start(const char *run_dir, const dp_report_options *options,
                               int64_t kept_bytes) {
    dp_follower *f = DP_NEW(dp_follower);
    *f = (dp_follower){
        dp_copy(run_dir),        options->prometheus ? dp_copy(options->prometheus) : NULL,
        options->tensorboard,    kept_bytes,
        .latest = json_object(), .window = first_window};
    f->diagnosis = dp_diagnose(&f->evidence, &f->evidence.whole);
    sem_init(&f->ending, 0, 0);
    int failure = dp_lines_open(&f->lines, run_dir)
                      ? dp_thread_start("report", follow, f, &f->thread)
                      : errno;
    if (!failure)
        return f;
    dp_log_warning("cannot follow the metrics, so there is no diagnosis: %s", strerror(failure));
    release(f);
    return NULL;
}

bool dp_follower_finish(dp_follower *f, double seconds, dp_ticker ticker, dp_diagnosis *diagnosis) {
    if (!f)
        return false;
    sem_post(&f->ending);
    dp_error ignored;
    for (double end = dp_now() + seconds; dp_now() < end; dp_tick(ticker, &ignored)) {
        struct timespec deadline = dp_deadline_in(CLOCK_REALTIME, LOOK_MS);
        if (pthread_timedjoin_np(f->thread, NULL, &deadline) == 0) {
            *diagnosis = f->diagnosis;
            release(f);
            return true;
        }
    }
    f->is_abandoned = true; /* The thread may be stuck in a write, so its memory is not freed. */
    pthread_detach(f->thread);
    return false;
}
