/* Which of a benchmark's steps may be timed. A skipped step has no update, and a GPU multiplies
 * NaNs faster than numbers. */
#pragma once

#include "trainer/step/step.h"

bool dp_step_is_finite(const dp_step_result *step);

/* Returns DP_DIVERGED unless the steps' times mean something. Only an overflow under a loss scale
 * is excused, and only if the scale then becomes stable. On success at least one step is finite. */
dp_status dp_steps_check_finite(const dp_step_result *steps, int64_t count, dp_error *err);
