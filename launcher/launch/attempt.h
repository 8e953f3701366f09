/* One start of the job, from mpirun's launch until no process of it is left. */
#pragma once

#include "common/error.h"

/* Returns the job's outcome, and raises `progress` to the newest step that it committed. The
 * message stays empty where the job has explained itself. `timeout` is the config's. */
dp_status dp_attempt_run(char *const *command, double timeout, int64_t *progress, dp_error *err);
