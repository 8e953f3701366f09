/* What no single key can know: missing keys and contradictions. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "comm/settings/variables.h"
#include "common/encoding.h"
#include "common/log.h"
#include "launcher/config/keys.h"
#include "launcher/config/origin.h"
#include "trainer/options.h"

static dp_status refuse_both(const dp_config *config, const char *key, const char *other,
                             dp_error *err) {
    return dp_config_refuse(config, key, err,
                            "it contradicts %s (%s); remove one, or override it with null", other,
                            dp_config_place(config, other));
}

static dp_status require_one_of(const dp_config *config, const char *key, const char *other,
                                dp_error *err) {
    if (dp_config_origin(config, key) && dp_config_origin(config, other))
        return refuse_both(config, other, key, err);
    if (!dp_config_origin(config, key) && !dp_config_origin(config, other))
        return dp_config_refuse(config, key, err, "missing; set it, or %s", other);
    return DP_OK;
}

static dp_status check_required(const dp_config *config, dp_error *err) {
    for (int i = 0; i < dp_key_count; i++) {
        bool is_inherited = config->model.from && dp_starts_with(dp_keys[i].name, "model.");
        if (!dp_keys[i].required || config->origins[i] || is_inherited ||
            !dp_key_applies(&dp_keys[i], config))
            continue;
        char *expected = dp_key_expectation(&dp_keys[i]);
        dp_config_refuse(config, dp_keys[i].name, err, "missing; it takes %s", expected);
        free(expected);
        return DP_BAD_INPUT;
    }
    DP_TRY(require_one_of(config, "train.steps", "train.epochs", err));
    return require_one_of(config, "train.global_batch", "train.accumulation_steps", err);
}

static dp_status check_llama_heads(const dp_config *c, dp_error *err) {
    const int64_t largest_head = 1024, heads = c->model.heads;
    bool has_own_size = c->model.head_size != DP_UNSET;
    int64_t size = has_own_size ? c->model.head_size : c->model.width / heads;
    if (c->model.kv_heads != DP_UNSET && heads % c->model.kv_heads != 0)
        return dp_config_refuse(c, "model.kv_heads", err,
                                "%" PRId64 " does not divide model.heads, %" PRId64 " (%s)",
                                c->model.kv_heads, heads, dp_config_place(c, "model.heads"));
    if (size % 2 != 0 || size > largest_head)
        return dp_config_refuse(c, has_own_size ? "model.head_size" : "model.heads", err,
                                "a head's size must be even and at most 1,024, but it is %" PRId64,
                                size);
    return DP_OK;
}

static dp_status check_model(const dp_config *c, dp_error *err) {
    if (c->model.from) /* Its config.json is checked instead. */
        return DP_OK;
    if (dp_is_transformer((dp_family)c->model.family) && c->model.head_size == DP_UNSET &&
        c->model.width % c->model.heads != 0)
        return dp_config_refuse(c, "model.heads", err,
                                "%" PRId64 " heads do not divide model.width, %" PRId64 " (%s)",
                                c->model.heads, c->model.width, dp_config_place(c, "model.width"));
    if (c->data.sequence_length > c->model.context)
        return dp_config_refuse(c, "data.sequence_length", err,
                                "%" PRId64 " is longer than model.context, %" PRId64 " (%s)",
                                c->data.sequence_length, c->model.context,
                                dp_config_place(c, "model.context"));
    return c->model.family == DP_FAMILY_LLAMA ? check_llama_heads(c, err) : DP_OK;
}

static dp_status check_training(const dp_config *c, dp_error *err) {
    if (c->data.validation.count > 0 && c->data.validation_fraction > 0)
        return refuse_both(c, "data.validation_fraction", "data.validation", err);
    dp_error why;
    if (!dp_encoding_is_utf8(c->data.encoding) &&
        dp_encoding_check(c->data.encoding, &why) != DP_OK)
        return dp_config_refuse(c, "data.encoding", err, "%s", why.message);
    if (c->train.accumulation_steps != DP_UNSET && c->train.micro_batch == DP_UNSET)
        return dp_config_refuse(
            c, "train.accumulation_steps", err,
            "it needs a number in train.micro_batch; or set train.global_batch instead");
    if (c->optimizer.min_lr > c->optimizer.lr)
        return dp_config_refuse(c, "optimizer.min_lr", err, "%g is above optimizer.lr, %g (%s)",
                                c->optimizer.min_lr, c->optimizer.lr,
                                dp_config_place(c, "optimizer.lr"));
    if (c->train.min_loss_scale > c->train.loss_scale)
        return dp_config_refuse(c, "train.loss_scale", err, "%g is below train.min_loss_scale, %g",
                                c->train.loss_scale, c->train.min_loss_scale);
    if (c->comm.backend == DP_BACKEND_NCCL && c->run.device == DP_CHOOSE_CPU)
        return dp_config_refuse(c, "comm.backend", err,
                                "nccl needs GPUs, but run.device is cpu (%s)",
                                dp_config_place(c, "run.device"));
    const char *endpoint = c->preemption.endpoint;
    if (endpoint && !dp_starts_with(endpoint, "http://") && !dp_starts_with(endpoint, "https://"))
        return dp_config_refuse(c, "preemption.endpoint", err,
                                "it must start with http:// or https://");
    return DP_OK;
}

dp_status dp_config_check(dp_config *config, dp_error *err) {
    if (!config->model.from && config->model.family != DP_UNSET)
        DP_TRY(dp_config_check_kind(config, (dp_family)config->model.family, err));
    DP_TRY(check_required(config, err));
    DP_TRY(check_model(config, err));
    return check_training(config, err);
}

/* Not an error, so that one override can switch a config to another optimizer or schedule. */
static void warn_if_changed(const dp_config *config, const char *name, const char *reason) {
    const dp_key *key = dp_key_find(name);
    char *value = dp_key_render(key, config, false);
    if (strcmp(value, key->fallback) != 0)
        dp_log_warning("%s: %s has no effect %s", dp_config_place(config, name), name, reason);
    free(value);
}

/* Not an error: older versions of NCCL fall back to a ring, and some machines have another way. */
static void warn_if_sharding_lacks_rings(const dp_config *c) {
    dp_nccl_settings settings = dp_nccl_settings_in_force(&c->nccl, "");
    const dp_nccl_setting *algo = dp_nccl_settings_find(&settings, "NCCL_ALGO");
    if (algo && dp_nccl_algo_bars_gathering_rings(algo->value))
        dp_log_warning("%s: NCCL_ALGO=%.80s leaves out Ring, which optimizer.shard's scatters and "
                       "gathers need on most machines, so a recent NCCL fails in the first step; "
                       "add Ring, or remove it",
                       algo->origin, algo->value);
    dp_nccl_settings_free(&settings);
}

void dp_config_warn(const dp_config *c) {
    if (c->optimizer.shard && c->comm.backend != DP_BACKEND_MPI)
        warn_if_sharding_lacks_rings(c);
    if (c->optimizer.name == DP_OPTIMIZER_SGD) {
        warn_if_changed(c, "optimizer.betas", "with SGD");
        warn_if_changed(c, "optimizer.eps", "with SGD");
    } else {
        warn_if_changed(c, "optimizer.momentum", "with AdamW");
    }
    if (c->optimizer.schedule != DP_SCHEDULE_WSD)
        warn_if_changed(c, "optimizer.decay_steps", "unless the schedule is wsd");
    if (c->optimizer.schedule == DP_SCHEDULE_CONSTANT)
        warn_if_changed(c, "optimizer.min_lr", "with a constant schedule");
    if (c->data.validation.count == 0 && c->data.validation_fraction == 0) {
        warn_if_changed(c, "train.eval_every", "without validation data");
        warn_if_changed(c, "train.eval_samples", "without validation data");
    }
    if (c->data.validation_fraction == 0)
        warn_if_changed(c, "data.holdout", "without data.validation_fraction");
    if (c->train.precision != DP_PRECISION_FP16)
        warn_if_changed(c, "train.loss_scale", "unless the precision is fp16");
    dp_steps warmup = c->optimizer.warmup_steps;
    int64_t length = c->optimizer.schedule_steps - c->optimizer.schedule_start;
    if (!warmup.is_percentage && warmup.amount > (double)length)
        dp_log_warning("%s: optimizer.warmup_steps is longer than the schedule, so optimizer.lr is "
                       "not reached in it",
                       dp_config_place(c, "optimizer.warmup_steps"));
}
