/* A live bar on a terminal, and a plain line now and then in a log. */
#pragma once

#include "trainer/report/metrics.h"

typedef struct {
    int64_t steps, inputs;
    /* `useful_seconds` is how long the same FLOPs would take at the devices' peak. */
    double loss_sum, seconds, flops, useful_seconds;
} dp_progress_tally;

typedef struct {
    dp_progress_tally tally; /* It covers the steps since the line was last shown. */
    double due;
} dp_progress_line;

typedef struct {
    int64_t last_step;
    double started_at;
    dp_progress_line bar, plain;
    dp_progress_tally total;
    int rate_width;
} dp_progress;

void dp_progress_start(dp_progress *progress, int64_t last_step);
void dp_progress_step(dp_progress *progress, const dp_step_result *result,
                      const dp_step_speed *speed);
void dp_progress_evaluation(const dp_step_result *result);
