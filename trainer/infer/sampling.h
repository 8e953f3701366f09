/* Choosing the next token from a model's logits. */
#pragma once

#include "common/base.h"

/* They apply in this order, as in Transformers. */
typedef struct {
    double temperature; /* 0 takes the likeliest token. */
    int64_t top_k;      /* Only that many of the likeliest; 0 for all. */
    double top_p;       /* Only the fewest likeliest whose probabilities add up to this. */
    uint64_t seed;
} dp_sampling;

/* Draw number `draw` of the seed, among tokens 0 to count - 1. -1 if a logit is NaN, or the largest
 * is infinite. */
int32_t dp_sample_token(const dp_sampling *sampling, const float *logits, int32_t count,
                        int64_t draw);
