/* Any number of points in bounded memory. Neighbours are merged, and keep their extremes. */
#pragma once

#include "common/base.h"

typedef struct {
    double step_sum, value_sum, low, high;
    int64_t count;
} dp_bin;

enum { DP_MOST_BINS = 1024 };

/* Starts zeroed. */
typedef struct {
    dp_bin bins[DP_MOST_BINS];
    int count;
    int merges; /* A full bin has 2^merges points. */
} dp_series;

/* It leaves out a value that is not finite. */
void dp_series_add(dp_series *series, double step, double value);

static inline double dp_bin_step(const dp_bin *bin) {
    return bin->step_sum / (double)bin->count;
}

static inline double dp_bin_mean(const dp_bin *bin) {
    return bin->value_sum / (double)bin->count;
}
