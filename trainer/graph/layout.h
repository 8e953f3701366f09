/* Where each parameter lies in the flat buffers (weights, gradients, moments). They are in the
 * order that backward finishes their gradients, so a bucket is a range and needs no copy. Frozen
 * ones come after all buckets, where only the weights' buffers go on. */
#pragma once

#include "trainer/graph/graph.h"

typedef struct {
    int64_t start, count; /* Elements. It may split a tensor. */
    int ready_after;      /* The node whose backward completes it. */
} dp_bucket;

typedef struct {
    int64_t *offsets; /* Of each parameter, in elements; each starts a DP_PARAM_BLOCK. */
    int64_t used;     /* The end of the last trained parameter's last block. */
    int64_t count;    /* With the last bucket's padding. */
    int64_t stored;   /* The end of the last parameter, trained or frozen. */
    int64_t scratch;  /* The size of the largest frozen vector. */
    dp_bucket *buckets;
    int bucket_count;
} dp_layout;

enum { DP_MOST_BUCKETS = 4096 }; /* Beyond that, buckets grow. */

/* Each bucket is a whole number of blocks for every rank. */
dp_layout dp_layout_make(const dp_graph *graph, int64_t bucket_bytes, int ranks);
void dp_layout_free(dp_layout *layout);

static inline int64_t dp_weight_count(const dp_layout *layout) {
    return dp_max(layout->count, layout->stored);
}

static inline int64_t dp_tensor_offset(const dp_layout *layout, const dp_tensor_info *info) {
    return layout->offsets[info->param] + info->first;
}
