/* Choosing the next token from a model's logits. */
#pragma once

#include "common/base.h"

/* They apply in this order, as in Transformers. */
typedef struct {
    double temperature; /* 0 takes the likeliest token. */
    int64_t top_k;      /* Only that many of the likeliest tokens are kept; 0 keeps all. */
    /* Only the fewest likeliest tokens whose probabilities add up to this are kept. */
    double top_p;
    uint64_t seed;
} dp_sampling;

/* Picks one of the tokens 0 to count - 1, with the seed's random number `draw`. Returns -1 if a
 * logit is NaN, or the largest is infinite. */
int32_t dp_sample_token(const dp_sampling *sampling, const float *logits, int32_t count,
                        int64_t draw);
