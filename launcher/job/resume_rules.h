/* Whether a config may go on from a checkpoint, and what it takes over from the run's first start.
 */
#pragma once

#include "launcher/config/config.h"
#include "trainer/options.h"

/* What a job is before it has looked for a checkpoint. All borrowed. */
typedef struct {
    const dp_config *config;
    const dp_dataset *dataset;
    int ranks;
    const char *asked; /* The config as text, before dp_config_continue. */
} dp_intent;

/* dp_recovery_options.judge, whose context is a dp_intent. */
dp_status dp_judge_checkpoint(void *context, const dp_state *state, dp_start_kind kind,
                              int64_t *last_step, dp_error *err);
/* dp_kinship.judge, with the same context: whether the job would have resumed that checkpoint
 * without checkpoint.allow_changes. */
dp_status dp_judge_kinship(void *context, const dp_state *state, dp_error *err);
/* Writes into the config each "auto" that the batch, the data or the first start decides. Fills in
 * what every checkpoint of this run will say of it, but for the config, the place to go on
 * from, and what the data must hash to. */
dp_status dp_config_continue(dp_config *config, const dp_intent *intent, const dp_state *state,
                             dp_start_kind kind, dp_state *identity, dp_error *err);
/* Of a config that has been through dp_config_continue. */
int64_t dp_last_step(const dp_config *config, const dp_dataset *dataset, dp_place origin);
/* Likewise. */
dp_schedule dp_schedule_of(const dp_config *config);
