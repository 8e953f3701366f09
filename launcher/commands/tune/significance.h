/* Whether a measured gain is real. Times come in rounds, in each of which every contender ran once,
 * so whatever slows a whole round down cancels out. */
#pragma once

#include "common/base.h"

enum { DP_TUNE_MOST_ROUNDS = 100 };

typedef struct {
    double gain;  /* The share of the step time that is saved; negative if it is lost. */
    double noise; /* From the gain to the low end of its 95% confidence interval. */
    bool wins;    /* The gain is above the noise, and at least 1%. */
} dp_tune_gain;

typedef struct {
    double seconds[DP_TUNE_MOST_ROUNDS]; /* A step's, by round. */
    bool failed;
} dp_timings;

/* A paired t-test on the logarithms of two or more rounds. */
dp_tune_gain dp_tune_judge(const dp_timings *reference, const dp_timings *candidate, int rounds);
/* The index of the winner. The first is the config as it stands, and the others follow from the
 * simplest; one has to beat both the first and the best before it. */
int dp_tune_pick(const dp_timings *contenders, int count, int rounds);
