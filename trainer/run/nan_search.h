/* Finds where a step first makes a value that is not finite, by running it one operation at a time.
 */
#pragma once

#include "trainer/replica/feeder.h"
#include "trainer/replica/replica.h"

typedef struct {
    char text[320]; /* Empty if all was finite. */
} dp_nan_finding;

/* Runs this rank's part of the feeder's next step. It changes no weight and needs no peer. */
dp_status dp_nan_search(dp_replica *replica, dp_feeder *feeder, dp_group *group, int64_t step,
                        dp_nan_finding *finding, dp_error *err);
