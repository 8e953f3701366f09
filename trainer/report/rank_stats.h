/* What each rank tells rank 0 after a step, and what rank 0 concludes from it. */
#pragma once

#include <jansson.h>

#include "kernels/hardware/sensors.h"
#include "trainer/replica/step_clock.h"

typedef struct {
    dp_step_times times;
    bool wants_readings; /* The rank wants readings to be taken with the next step. */
    /* These are the rank's latest readings. */
    double host_bytes;
    dp_readings gpu;
} dp_rank_stats;

typedef struct {
    int rank;
    double lag; /* This is its time in forward and backward, less the mean of the other ranks'. */
} dp_slowest;

/* Finds the rank that reached the all-reduce last. */
dp_slowest dp_rank_stats_slowest(const dp_rank_stats *all, int ranks);
/* Adds the worst of each reading to a line of the metrics. */
void dp_rank_stats_describe(const dp_rank_stats *all, int ranks, json_t *line);
