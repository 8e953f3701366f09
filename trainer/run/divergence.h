/* Telling the user of skipped steps, and of a run that cannot go on. */
#pragma once

#include "trainer/run/run.h"

/* Whether steps are being skipped for a reason that a smaller loss scale does not mend. */
bool dp_is_diverging(const dp_run *run, const dp_step_result *result);
void dp_report_skipped_step(const dp_run *run, const dp_step_result *result);
/* Collective, with no step in flight. Runs the skipped step again to find its cause, and returns
 * DP_DIVERGED with that and with advice. The run cannot train afterwards. */
dp_status dp_explain_divergence(dp_run *run, const dp_step_result *last, dp_error *err);
