/* How every rank's process ends. */
#pragma once

#include "comm/group.h"

/* Collective, as dp_group_leave. Prints and reports a job's outcome, once, and leaves the group.
 * Returns this process's exit code, unless the group is broken. */
int dp_job_conclude(dp_group *group, dp_status status, const dp_error *err);
