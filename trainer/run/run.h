/* Everything that a run holds: setup.c builds it, and loop.c drives it. */
#pragma once

#include "kernels/tracer.h"
#include "trainer/run/plan.h"
#include "trainer/run/saver.h"
#include "trainer/self_check/self_check.h"

typedef struct {
    dp_group *group;
    const dp_selection *selection;
    const dp_dataset *dataset;
    const dp_train_options *options;
    dp_purpose purpose;
    dp_start *start; /* Only training has this and the last three fields. */
    int ranks;       /* A lone rank stands in for one of that many ranks. Otherwise it is 0. */

    dp_plan plan;
    dp_self_check self_check;
    dp_replica replica;
    dp_reducer *reducer;
    dp_stepper stepper;
    dp_feeder *training, *validation; /* Each is NULL if the run does not do that. */
    dp_monitor monitor;
    dp_tracer tracer;
    dp_saver saver;
} dp_run;

/* Collective, once the first group of fields is set. Connects the ranks, plans and runs the
 * self-check. It reads no samples, so the dataset needs only its splits' sizes. */
dp_status dp_run_prepare(dp_run *run, dp_error *err);
/* Collective. It does what dp_run_prepare does, and also allocates and starts the feeders. It
 * writes nothing. The weights come from rank 0's `checkpoint` if `restores`. */
dp_status dp_run_build(dp_run *run, bool restores, const char *checkpoint, dp_error *err);
/* Frees the run, unless its group is broken. */
void dp_run_release(dp_run *run);

/* Collective. Trains until the run is finished or stopped, and saves it. */
dp_status dp_run_steps(dp_run *run, dp_error *err);
