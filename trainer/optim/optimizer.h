/* From the summed gradients to the new weights: the norm, clipping, loss scaling and the update.
 * All of it stays on the device. */
#pragma once

#include "comm/reducer.h"
#include "trainer/replica/replica.h"
#include "trainer/replica/step_clock.h"

typedef enum { DP_OPTIMIZER_ADAMW, DP_OPTIMIZER_SGD } dp_optimizer_kind;

typedef struct {
    dp_optimizer_kind kind;
    double betas[2], epsilon; /* AdamW. */
    double momentum;          /* SGD. */
    double weight_decay, clip_norm;
    bool shard;
    double first_loss_scale; /* 0: the loss is not scaled. */
    dp_scaler_rules scaling;
} dp_optimizer_options;

/* How many FP32 numbers it keeps for each weight. */
int dp_optimizer_moments(const dp_optimizer_options *options);
/* What a start goes on with, from a checkpoint's scaler or a zeroed one. */
dp_scaler dp_optimizer_scaler(const dp_optimizer_options *options, dp_scaler stored);
/* Collective. Enqueues the update of step `step`. After a failure the caller must break the group.
 */
dp_status dp_optimizer_step(const dp_optimizer_options *options, dp_replica *replica,
                            dp_reducer *reducer, dp_step_clock *clock, int64_t step, double lr,
                            dp_error *err);
