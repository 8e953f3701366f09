#include "trainer/optim/optimizer.h"

int dp_optimizer_moments(const dp_optimizer_options *options) {
    return options->kind == DP_OPTIMIZER_ADAMW ? 2 : 1;
}

dp_scaler dp_optimizer_scaler(const dp_optimizer_options *o, dp_scaler stored) {
    if (o->first_loss_scale == 0 || stored.scale == 0)
        stored.scale = o->first_loss_scale == 0 ? 1.0F : (float)o->first_loss_scale;
    return stored;
}

static void measure(dp_replica *r, dp_slice slice) {
    dp_device *device = r->device;
    float *gradients = r->gradients + slice.start;
    if (r->fixed_sums)
        device->kernels.from_fixed(
            device, &(dp_fixed_args){slice.count, gradients, r->fixed_sums + slice.start});
    device->kernels.squares(
        device, &(dp_squares_args){slice.count, gradients, &r->totals->squares, r->workspace});
}

static void judge(const dp_optimizer_options *o, dp_replica *r, int64_t step, double lr) {
    dp_judge_args args = {
        .squares = &r->totals->squares,
        .loss = &r->totals->summed.loss,
        .overflow = &r->totals->summed.overflow,
        .cancelled = &r->totals->summed.votes.cancel,
        .is_unscaled = r->exact,
        .max_norm = (float)o->clip_norm,
        .step = step,
        .lr = lr,
        .beta1 = o->betas[0],
        .beta2 = o->betas[1],
        .rules = o->scaling,
        .scaler = &r->totals->scaler,
        .verdict = &r->totals->verdict,
    };
    r->device->kernels.judge(r->device, &args);
}

static void update(const dp_optimizer_options *o, dp_replica *r, dp_slice slice, double lr) {
    dp_update_args args = {
        .count = slice.count,
        .weights = r->weights + slice.start,
        .half_weights = dp_is_sharded(r) ? NULL : r->half_weights,
        .half_type = r->shape.dtype,
        .gradients = r->gradients + slice.start,
        .first_moment = r->moments[0] + slice.in_moments,
        .second_moment = r->moments[1] ? r->moments[1] + slice.in_moments : NULL,
        .decayed = r->decayed + slice.start / DP_PARAM_BLOCK,
        .verdict = &r->totals->verdict,
        .lr = (float)lr,
        .weight_decay = (float)o->weight_decay,
        .epsilon = (float)o->epsilon,
        .beta1 = (float)(o->kind == DP_OPTIMIZER_SGD ? o->momentum : o->betas[0]),
        .beta2 = (float)o->betas[1],
        .beta1_rest = (float)(1 - o->betas[0]),
        .beta2_rest = (float)(1 - o->betas[1]),
    };
    r->device->kernels.update(r->device, &args);
}

static dp_status await_sums(dp_reducer *reducer, dp_step_clock *clock, dp_error *err) {
    dp_step_clock_enter(clock, DP_PHASE_REDUCE);
    DP_TRY(dp_reducer_finish(reducer, err));
    dp_step_clock_enter(clock, DP_PHASE_OPTIMIZER);
    return DP_OK;
}

/* Each bucket's new weights travel while the next one's are computed. */
static dp_status update_and_gather(const dp_optimizer_options *o, dp_replica *r,
                                   dp_reducer *reducer, dp_step_clock *clock, double lr,
                                   dp_error *err) {
    for (int i = 0; i < dp_slice_count(r); i++) {
        const dp_bucket *bucket = &r->layout->buckets[i];
        update(o, r, dp_slice_at(r, i), lr);
        DP_TRY(dp_reducer_start(reducer, DP_ALL_GATHER, r->weights + bucket->start, bucket->count,
                                DP_F32, err));
    }
    DP_TRY(await_sums(reducer, clock, err));
    dp_replica_refresh_trained(r);
    return DP_OK;
}

dp_status dp_optimizer_step(const dp_optimizer_options *o, dp_replica *r, dp_reducer *reducer,
                            dp_step_clock *clock, int64_t step, double lr, dp_error *err) {
    dp_step_clock_enter(clock, DP_PHASE_OPTIMIZER);
    for (int i = 0; i < dp_slice_count(r); i++)
        measure(r, dp_slice_at(r, i));
    if (dp_is_sharded(r)) {
        DP_TRY(dp_reducer_submit(reducer, &r->totals->squares, DP_SQUARE_BINS, DP_I64, err));
        DP_TRY(await_sums(reducer, clock, err));
    }
    judge(o, r, step, lr);
    if (dp_is_sharded(r))
        return update_and_gather(o, r, reducer, clock, lr, err);
    update(o, r, dp_slice_at(r, 0), lr);
    return DP_OK;
}
