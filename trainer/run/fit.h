/* Choosing the micro-batch and the head's chunks, and saying what does not fit. */
#pragma once

#include "trainer/replica/replica.h"

typedef struct {
    const dp_device_info *device;
    int sharers;         /* Ranks that share the device's memory. */
    int64_t share;       /* The most samples that a rank has in a step. */
    int64_t micro_batch; /* As configured; 0 is auto. */
    /* A node needs this much host memory besides. It counts where the device is the host. */
    int64_t host_bytes;
    int64_t earlier; /* What auto chose at an earlier start, or 0. */
    int ranks;
    /* The head took this many rows at a time at an earlier start, or it is 0. */
    int64_t earlier_head_rows;
} dp_fit_request;

/* What a rank may allocate. */
int64_t dp_fit_budget(const dp_fit_request *request);
/* Sets spec->shape.samples, also on failure: to the configured micro-batch, or else to the earlier
 * or the largest useful one that fits, and never to more than the share. Sets
 * spec->shape.head_rows too, which shrinks only for a micro-batch that would not fit otherwise. */
dp_status dp_fit_micro_batch(dp_replica_spec *spec, const dp_fit_request *request, dp_error *err);
/* The smallest micro-batch that takes no more passes over `share` than `micro_batch` does. */
int64_t dp_even_micro_batch(int64_t share, int64_t micro_batch);
