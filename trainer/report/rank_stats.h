/* What each rank tells the first after a step, and what that makes of it. */
#pragma once

#include <jansson.h>

#include "kernels/hardware/sensors.h"
#include "trainer/replica/step_clock.h"

typedef struct {
    dp_step_times times;
    bool wants_readings; /* With the next step. */
    /* Its latest. */
    double host_bytes;
    dp_readings gpu;
} dp_rank_stats;

typedef struct {
    int rank;
    double lag; /* Its forward and backward, less the mean of the others'. */
} dp_slowest;

/* The rank that reached the sums last. */
dp_slowest dp_rank_stats_slowest(const dp_rank_stats *all, int ranks);
/* Adds the worst of each reading to a line of the metrics. */
void dp_rank_stats_describe(const dp_rank_stats *all, int ranks, json_t *line);
