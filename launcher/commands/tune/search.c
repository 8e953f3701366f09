#include "launcher/commands/tune/search.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/stop.h"

enum { AS_IT_IS, FASTEST, COMBINED, MOST_FINALISTS };

/* A candidate that gained less in its one trial is left out of the combination. */
static const double promising_gain = 0.005;

static void print_row(const dp_candidate *candidate, const char *figures, const char *remark) {
    char *label = dp_make_printable(dp_candidate_label(candidate));
    printf("%-32s %s%s%s\n", figures, label, remark[0] ? ": " : "", remark);
    fflush(stdout);
    free(label);
}

/* A candidate's failure is reported, and gives an infinite time. A failure of the unchanged config
 * ends the search. */
static dp_status time_once(const dp_trial_plan *plan, const dp_candidate *candidate,
                           double *seconds, dp_error *err) {
    dp_status status = dp_trial_run(plan, candidate, seconds, err);
    if (status == DP_OK || status == dp_stop_requested())
        return status;
    if (candidate->count == 0) {
        dp_error_prefix(err, "the config as it is failed");
        return status;
    }
    *seconds = INFINITY;
    print_row(candidate, "    failed", dp_make_printable(err->message));
    return DP_OK;
}

static void print_trial(const dp_candidate *candidate, double reference) {
    char figures[64];
    snprintf(figures, sizeof figures, "%10.3f ms %+7.1f%%", 1e3 * candidate->seconds,
             100 * (candidate->seconds / reference - 1));
    print_row(candidate, figures, "");
}

/* The first job may tokenize the data and fills the caches, so it only shows how long one takes. */
static dp_status warm_up(dp_trial_plan *plan, dp_error *err) {
    double start = dp_now(), unused = 0;
    dp_log_info("dptrain: warming up with the config as it is");
    DP_TRY(time_once(plan, &(dp_candidate){0}, &unused, err));
    if (isinf(plan->timeout))
        plan->timeout = 60 + 4 * (dp_now() - start);
    return DP_OK;
}

static int by_time(const void *a, const void *b) {
    double first = ((const dp_candidate *)a)->seconds, second = ((const dp_candidate *)b)->seconds;
    return (first > second) - (first < second);
}

static dp_status screen(const dp_trial_plan *plan, dp_candidate *candidates, int count,
                        dp_candidate *as_it_is, dp_error *err) {
    printf("Time a step, in one trial each:\n");
    DP_TRY(time_once(plan, as_it_is, &as_it_is->seconds, err));
    print_trial(as_it_is, as_it_is->seconds);
    for (int i = 0; i < count; i++) {
        DP_TRY(time_once(plan, &candidates[i], &candidates[i].seconds, err));
        if (isfinite(candidates[i].seconds))
            print_trial(&candidates[i], as_it_is->seconds);
    }
    qsort(candidates, (size_t)count, sizeof *candidates, by_time);
    return DP_OK;
}

/* Returns how many finalists there are. The fastest is one even if it seemed a little slower than
 * the config, whose one trial may have been lucky. */
static int choose_finalists(const dp_candidate *candidates, int count, dp_candidate *finalists) {
    double reference = finalists[AS_IT_IS].seconds;
    if (candidates[0].seconds > 1.05 * reference)
        return FASTEST;
    dp_candidate_merge(&finalists[FASTEST], &candidates[0]);
    for (int i = 0; i < count && candidates[i].seconds < (1 - promising_gain) * reference; i++)
        dp_candidate_merge(&finalists[COMBINED], &candidates[i]);
    return finalists[COMBINED].count > finalists[FASTEST].count ? MOST_FINALISTS : COMBINED;
}

/* The order turns with each round, so that a drift favours nobody. */
static dp_status run_rounds(const dp_trial_plan *plan, const dp_candidate *finalists, int count,
                            int rounds, dp_timings *timings, dp_error *err) {
    for (int round = 0; round < rounds; round++) {
        dp_log_info("dptrain: round %d of %d", round + 1, rounds);
        for (int turn = 0; turn < count; turn++) {
            int i = (round + turn) % count;
            if (!timings[i].failed)
                DP_TRY(time_once(plan, &finalists[i], &timings[i].seconds[round], err));
            timings[i].failed |= isinf(timings[i].seconds[round]) != 0;
        }
    }
    return DP_OK;
}

static void print_result(const dp_candidate *finalist, dp_tune_gain result) {
    char figures[64];
    snprintf(figures, sizeof figures, "%+9.1f%% +/- %.1f%%", -100 * result.gain,
             100 * result.noise);
    print_row(finalist, figures, "");
}

static dp_status hold_final(const dp_trial_plan *plan, const dp_candidate *finalists, int count,
                            int rounds, dp_candidate *winner, dp_tune_gain *result, dp_error *err) {
    dp_timings timings[MOST_FINALISTS] = {0};
    DP_TRY(run_rounds(plan, finalists, count, rounds, timings, err));
    printf("Against the config as it is, over %d rounds:\n", rounds);
    for (int i = FASTEST; i < count; i++) {
        if (!timings[i].failed)
            print_result(&finalists[i], dp_tune_judge(&timings[AS_IT_IS], &timings[i], rounds));
    }
    int best = dp_tune_pick(timings, count, rounds);
    *result = dp_tune_judge(&timings[AS_IT_IS], &timings[best], rounds);
    dp_candidate_merge(winner, &finalists[best]);
    return DP_OK;
}

dp_status dp_tune_search(dp_trial_plan *plan, dp_candidate *candidates, int count, int rounds,
                         dp_candidate *winner, dp_tune_gain *result, dp_error *err) {
    dp_candidate finalists[MOST_FINALISTS] = {0};
    DP_TRY(warm_up(plan, err));
    DP_TRY(screen(plan, candidates, count, &finalists[AS_IT_IS], err));
    int finalist_count = choose_finalists(candidates, count, finalists);
    dp_status status = DP_OK;
    if (finalist_count > FASTEST)
        status = hold_final(plan, finalists, finalist_count, rounds, winner, result, err);
    for (int i = 0; i < MOST_FINALISTS; i++)
        dp_candidate_free(&finalists[i]);
    return status;
}
