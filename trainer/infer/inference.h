/* A model on one device, for forward passes alone. */
#pragma once

#include "trainer/models/model.h"
#include "trainer/replica/replica.h"

/* Starts zeroed, and must not move. */
typedef struct {
    dp_graph graph;
    dp_layout layout;
    dp_replica replica; /* For the caller to fill with weights. */
    dp_batch staged;    /* Pinned. The caller fills it before each pass. */
    dp_batch batch;     /* On the device. */
    int64_t batch_bytes;
} dp_inference;

/* For passes of up to that size, in texts of up to `positions`. The caller destroys it, also on
 * failure, once the device is idle. */
dp_status dp_inference_create(dp_inference *m, dp_device *device, const dp_model_options *model,
                              dp_dtype dtype, dp_dtype feature_type, dp_batch_size size,
                              int64_t positions, dp_error *err);
void dp_inference_destroy(dp_inference *m);
/* Sends the staged micro-batch to the device, and returns a pass over it for the caller to run. */
dp_pass dp_inference_pass(const dp_inference *m, dp_batch_size size);
