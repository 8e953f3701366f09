/* The learning rate, as a function of the step alone. */
#pragma once

#include "common/base.h"

typedef enum {
    DP_SCHEDULE_COSINE,
    DP_SCHEDULE_LINEAR,
    DP_SCHEDULE_CONSTANT,
    DP_SCHEDULE_WSD, /* Warm-up, stable, then a linear decay. */
} dp_schedule_kind;

typedef struct {
    dp_schedule_kind kind;
    double lr, min_lr;
    int64_t steps, warmup_steps;
    int64_t decay_steps; /* WSD only; cut short where it would reach into the warm-up. */
    int64_t start;       /* The schedule runs from the step after this one to step `steps`. */
} dp_schedule;

/* Steps count from 1. Past `steps`, every schedule but the constant one stays at min_lr. If that is
 * 0, the last step takes the rate of half a step earlier, so that it still learns. */
double dp_schedule_rate(const dp_schedule *schedule, int64_t step);
/* After this step the rate is 0 although `lr` is not; INT64_MAX if that never happens. */
int64_t dp_schedule_last_useful_step(const dp_schedule *schedule);
