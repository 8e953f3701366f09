/* Where each parameter lies in the flat buffers of its role. Trained ones are in the order in which
 * backward finishes their gradients, so a bucket is a range and needs no copy. Their weights,
 * gradients and optimizer slots all have the same offsets. */
#pragma once

#include "trainer/graph/graph.h"

typedef struct {
    int64_t start, count; /* They count elements. A bucket may end within a tensor. */
    int ready_after;      /* The node whose backward completes it. */
} dp_bucket;

typedef struct {
    int64_t *offsets; /* Each parameter starts at this element, on a multiple of DP_PARAM_BLOCK. */
    int64_t used;     /* The end of the last trained parameter's last block. */
    int64_t count;    /* This is `used` with the last bucket's padding. */
    int64_t frozen;   /* The end of the last frozen parameter's last block. */
    int64_t largest_frozen_vector;
    dp_bucket *buckets;
    int bucket_count;
} dp_layout;

enum { DP_MOST_BUCKETS = 4096 }; /* Buckets are made larger to stay within this. */

/* Each bucket is a whole number of blocks for every rank. */
dp_layout dp_layout_make(const dp_graph *graph, int64_t bucket_bytes, int ranks);
void dp_layout_free(dp_layout *layout);

/* How many of a role's elements hold parameters. */
static inline int64_t dp_layout_used(const dp_layout *layout, dp_param_role role) {
    return role == DP_TRAINED ? layout->used : layout->frozen;
}

static inline int64_t dp_tensor_offset(const dp_layout *layout, const dp_tensor_info *info) {
    return layout->offsets[info->param] + info->first;
}
