/* A run from start to finish. All of these are collective, and every rank returns the same status
 * and message, unless the group is broken. */
#pragma once

#include "trainer/options.h"
#include "trainer/step/step.h"

/* Trains, and writes the run folder from rank 0. */
dp_status dp_train(dp_group *group, const dp_selection *selection, const dp_dataset *dataset,
                   dp_start *start, const dp_train_options *options, dp_error *err);

/* Validates the checkpoint that rank 0 names, or with NULL the weights that a run starts from. The
 * dataset must have validation samples. */
dp_status dp_evaluate(dp_group *group, const dp_selection *selection, const dp_dataset *dataset,
                      const dp_train_options *options, const char *checkpoint,
                      dp_step_result *result, dp_error *err);

typedef struct {
    dp_step_result *steps; /* The caller provides them, with room for options->steps. */
    dp_memory_needs needs;
    int64_t micro_batch;
    double flops_per_token;
} dp_trial;

/* Runs the first steps of a fresh run, and writes nothing. Steps that are not finite make it
 * DP_DIVERGED; see trainer/profile/steps.h. */
dp_status dp_try_out(dp_group *group, const dp_selection *selection, const dp_dataset *dataset,
                     const dp_train_options *options, dp_trial *trial, dp_error *err);
/* Local. The median finite step's tokens a second, which leaves out the slow first ones. */
double dp_trial_rate(const dp_trial *trial, int64_t steps);
