/* Whether a config may go on from a checkpoint, and what it takes over from the run's first start.
 */
#pragma once

#include "launcher/config/config.h"

/* What a job is before it has looked for a checkpoint. */
typedef struct {
    dp_config asked; /* A shallow copy, which borrows the texts of the job's config. */
    const dp_dataset *dataset;
    int ranks;
} dp_intent;

/* What the batch, the data or the run's first start make of the keys that were left open. */
typedef struct {
    int64_t global_batch, micro_batch, last_step;
    dp_schedule schedule;
    dp_precision precision;
    char *inherited_parent; /* The checkpoint's init_from if the job names none, or else NULL. */
    /* What every checkpoint of this run will say of it, but for the config. Its place is where this
     * start goes on from. */
    dp_state identity;
} dp_continuation;

/* This is a dp_recovery_options.judge, whose context is a dp_intent. */
dp_status dp_judge_checkpoint(void *context, const dp_state *state, dp_start_kind kind,
                              int64_t *last_step, dp_error *err);
/* This is a dp_same_run_check.judge, with the same context. It says whether the job would have
 * resumed that checkpoint without checkpoint.allow_changes. */
dp_status dp_judge_same_run(void *context, const dp_state *state, dp_error *err);
/* Works out how the job goes on from a state, which is zeroed for a fresh start. The caller frees
 * out->inherited_parent. */
dp_status dp_continue_run(const dp_intent *intent, const dp_state *state, dp_start_kind kind,
                          dp_continuation *out, dp_error *err);
