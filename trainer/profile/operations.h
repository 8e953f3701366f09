/* Times the operations of a training step where they really run: in a whole pass, with the caches
 * as the operation before left them. */
#pragma once

#include "trainer/models/model.h"
#include "trainer/profile/kernel_timer.h"

typedef struct {
    dp_model_options model;
    dp_dtype dtype;
    int64_t samples, length;
    int rounds;
} dp_operations_request;

/* A round is one micro-batch of random tokens, AdamW, and the kernels of exact sums and of a save.
 * The caller frees *rows. */
dp_status dp_time_operations(dp_device *device, const dp_operations_request *request,
                             dp_timing_row **rows, int *count, dp_error *err);
