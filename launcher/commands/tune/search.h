/* From many candidates to one winner, in few jobs.
 *
 * Each candidate runs once. The fastest, and the combination of all that gained, then run against
 * the config as it is for several rounds. Only those rounds decide, since the fastest of many is
 * often just the luckiest. */
#pragma once

#include "launcher/commands/tune/significance.h"
#include "launcher/commands/tune/trial.h"

/* Prints a table on stdout as it goes. Reorders the candidates, and sets the plan's timeout if
 * that is infinite. `winner` has no changes if nothing won; the caller frees it. */
dp_status dp_tune_search(dp_trial_plan *plan, dp_candidate *candidates, int count, int rounds,
                         dp_candidate *winner, dp_tune_gain *result, dp_error *err);
