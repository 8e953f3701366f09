/* One short training run in a job of its own, since NCCL reads its settings once in a process. */
#pragma once

#include "launcher/commands/tune/candidates.h"

typedef struct {
    const dp_strings *launch_words; /* What follows `dptrain launch`. */
    char *run_dir;                  /* Each trial makes it anew, and removes it. */
    int64_t steps;                  /* How many are timed, after some that warm up. */
    double timeout;                 /* Seconds for a whole trial; may be infinite. */
} dp_trial_plan;

/* Gives the median time of a finite step, or DP_DIVERGED. When it returns, all of the job's
 * processes are gone. A request to stop ends it, with that status. */
dp_status dp_trial_run(const dp_trial_plan *plan, const dp_candidate *candidate, double *seconds,
                       dp_error *err);
