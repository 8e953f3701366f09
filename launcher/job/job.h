/* What all the commands that run a config's model share: its inputs and this rank's device. The
 * functions are collective, and come in the order of use. */
#pragma once

#include "kernels/select.h"
#include "launcher/job/inputs.h"
#include "trainer/options.h"

/* Starts zeroed but for the group, and must not move. */
typedef struct {
    dp_group *group;
    dp_config config;
    dp_inputs inputs;
    dp_device_request request;
    dp_selection selection;
} dp_job;

/* `arguments` are the config's path and then its overrides. */
dp_status dp_job_configure(dp_job *job, int count, char *const *arguments, dp_error *err);
dp_status dp_job_open_inputs(dp_job *job, dp_error *err);
/* Also settles the precision. Called again, it opens the device afresh. */
dp_status dp_job_open_device(dp_job *job, dp_error *err);
/* The options of a first start on that many ranks. They borrow from the job. */
dp_status dp_job_fresh_options(dp_job *job, int ranks, dp_train_options *options, dp_error *err);
/* Local; also after a failure. With a broken group it does nothing, as the device may be stuck. */
void dp_job_close(dp_job *job);
