#include "launcher/job/train_options.h"

#include "launcher/cli/link.h"
#include "launcher/job/resume_rules.h"
#include "launcher/preemption/notice.h"

const char *const dp_precision_names[] = {"auto", "fp32", "tf32", "bf16", "fp16", NULL};

dp_precision dp_auto_precision(const dp_device_info *device, bool all_have_fast_bf16) {
    if (all_have_fast_bf16)
        return DP_PRECISION_BF16;
    return device->target.kind == DP_DEVICE_CUDA ? DP_PRECISION_FP16 : DP_PRECISION_FP32;
}

const char *dp_precision_lack(dp_precision precision, const dp_device_info *device) {
    if (precision == DP_PRECISION_TF32 && !device->has_tf32)
        return "tf32 needs a GPU of sm_80 or newer";
    return precision == DP_PRECISION_BF16 && !device->has_bf16
               ? "bf16 needs a GPU of sm_80 or newer"
               : NULL;
}

dp_status dp_settle_precision(dp_config *c, dp_group *group, const dp_device_info *device,
                              dp_error *err) {
    bool on_gpu = device->target.kind == DP_DEVICE_CUDA;
    int64_t all_fast = device->has_fast_bf16;
    DP_TRY(dp_group_least(group, &all_fast, err));
    if (c->train.precision == DP_PRECISION_AUTO)
        c->train.precision = (int)dp_auto_precision(device, all_fast);
    const char *lack = dp_precision_lack((dp_precision)c->train.precision, device);
    dp_status status = DP_OK;
    if (lack)
        status = dp_config_refuse(c, "train.precision", err, "%s, and this device is %s; use %s",
                                  lack, device->name, on_gpu ? "fp16 or fp32" : "fp32");
    return dp_group_agree(group, status, err);
}

dp_dtype dp_dtype_of(dp_precision precision) {
    return precision == DP_PRECISION_FP16   ? DP_F16
           : precision == DP_PRECISION_BF16 ? DP_BF16
                                            : DP_F32;
}

static dp_optimizer_options optimizer_options_of(const dp_config *c) {
    dp_optimizer_options options = {
        .kind = (dp_optimizer_kind)c->optimizer.name,
        .betas = {c->optimizer.betas[0], c->optimizer.betas[1]},
        .epsilon = c->optimizer.eps,
        .momentum = c->optimizer.momentum,
        .weight_decay = c->optimizer.weight_decay,
        .clip_norm = c->optimizer.clip_norm,
        .shard = c->optimizer.shard,
        .scaling = {.growth = 1,
                    .backoff = 1,
                    .window = c->train.loss_scale_window,
                    .most_skipped = c->train.max_skipped},
    };
    if (c->train.precision == DP_PRECISION_FP16) {
        options.first_loss_scale = c->train.loss_scale;
        options.scaling.growth = (float)c->train.loss_scale_growth;
        options.scaling.backoff = (float)c->train.loss_scale_backoff;
        options.scaling.floor = (float)c->train.min_loss_scale;
    }
    return options;
}

static int64_t resolve_steps(dp_steps steps, int64_t schedule_steps) {
    return llround(steps.is_percentage ? steps.amount * (double)schedule_steps / 100
                                       : steps.amount);
}

static dp_schedule schedule_of(const dp_config *c) {
    int64_t steps = c->optimizer.schedule_steps;
    return (dp_schedule){
        .kind = (dp_schedule_kind)c->optimizer.schedule,
        .lr = c->optimizer.lr,
        .min_lr = c->optimizer.min_lr,
        .steps = steps,
        .warmup_steps = resolve_steps(c->optimizer.warmup_steps, steps),
        .decay_steps = resolve_steps(c->optimizer.decay_steps, steps),
    };
}

static void report_progress(int64_t step) {
    dp_link_report("progress", step);
}

static dp_checkpoint_options checkpoint_options_of(const dp_config *c) {
    double grace = c->preemption.grace;
    return (dp_checkpoint_options){
        .every_steps = dp_max(c->checkpoint.every.steps, 0), /* Training settles "auto". */
        .every_seconds = c->checkpoint.every.seconds,
        .keep = c->checkpoint.keep,
        .keep_every = c->checkpoint.keep_every,
        .grace = grace == DP_UNSET ? dp_notice_grace((dp_cloud)c->preemption.notice) : grace,
        .on_saved = report_progress,
    };
}

dp_train_options dp_train_options_of(const dp_config *c, dp_inputs *inputs,
                                     const dp_state *identity) {
    dp_train_options options = {
        .run_dir = c->run.dir,
        .identity = *identity,
        .seed = (uint64_t)c->run.seed,
        .model = c->model.settled,
        .dtype = dp_dtype_of((dp_precision)c->train.precision),
        .tf32 = c->train.precision == DP_PRECISION_TF32,
        .recompute = c->train.recompute == DP_RECOMPUTE_BLOCK,
        .replaying = (dp_replaying)c->train.cuda_graphs,
        .self_check = c->run.self_check,
        .shuffle = c->data.shuffle,
        .steps = dp_last_step(c, &inputs->dataset, identity->place),
        .global_batch = c->train.global_batch,
        .micro_batch = dp_max(c->train.micro_batch, 0),
        .eval_every = c->train.eval_every,
        .eval_samples = dp_max(c->train.eval_samples, 0),
        .optimizer = optimizer_options_of(c),
        .schedule = schedule_of(c),
        .backend = (dp_backend)c->comm.backend,
        .bucket_bytes = c->comm.bucket_size,
        .exact = c->comm.reduce == DP_REDUCE_EXACT,
        .checkpoint = checkpoint_options_of(c),
        .report = {c->report.timing, c->report.tensorboard, c->report.html, c->report.prometheus,
                   c->profile.steps[0], c->profile.steps[1], c->preemption.notice > DP_CLOUD_NONE},
    };
    dp_inputs_offer_model(inputs, c, &options);
    return options;
}
