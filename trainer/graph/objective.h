/* What a model is trained for. Each loss operation names its objective, so that the step and the
 * reports need to know none of them. */
#pragma once

#include "trainer/batch.h"

/* A figure that is reported beside the loss. The loss operation sums a number for each sample. */
typedef struct {
    const char *name;
    /* Makes the figure from the mean of those numbers, given the unit of the data's labels. */
    double (*from_mean)(double mean, double unit);
} dp_metric;

enum { DP_MOST_METRICS = 2 };

typedef struct {
    /* Declares the fields that hold the targets, for a model with that many outputs. */
    void (*declare_fields)(dp_batch_format *format, int64_t outputs);
    dp_normaliser normaliser;
    bool has_perplexity;                /* The loss is a mean negative log-likelihood of tokens. */
    dp_metric metrics[DP_MOST_METRICS]; /* Unused ones have no name. */
} dp_objective;

static inline int dp_metric_count(const dp_objective *objective) {
    int count = 0;
    while (count < DP_MOST_METRICS && objective->metrics[count].name)
        count++;
    return count;
}
