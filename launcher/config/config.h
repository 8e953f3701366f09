/* A run's config. keys.c defines each field: its name, default, range and help. */
#pragma once

#include "comm/settings/settings.h"
#include "common/text.h"
#include "trainer/models/model.h"

/* In a numeric field or a choice: null, or the key's special word, such as "auto" or "all". */
enum { DP_UNSET = -1 };

typedef enum {
    DP_PRECISION_AUTO,
    DP_PRECISION_FP32,
    DP_PRECISION_TF32,
    DP_PRECISION_BF16,
    DP_PRECISION_FP16
} dp_precision;

typedef enum { DP_RECOMPUTE_NONE, DP_RECOMPUTE_BLOCK } dp_recompute;
typedef enum { DP_MISSING_ERROR, DP_MISSING_MEAN } dp_missing;
typedef enum { DP_BAD_ROWS_ERROR, DP_BAD_ROWS_SKIP } dp_bad_rows;
typedef enum { DP_REDUCE_FP32, DP_REDUCE_EXACT } dp_reduce;

/* What changing a key does to a run that has begun. Each includes the ones before it. */
typedef enum {
    DP_EFFECT_NONE,
    DP_EFFECT_RESULT,  /* It trains to another model. */
    DP_EFFECT_SAMPLES, /* The place in the data means nothing any more. */
    DP_EFFECT_SHAPE,   /* The checkpoint's tensors no longer fit. */
} dp_effect;

/* One of the two is 0. For "auto", `steps` is DP_UNSET. */
typedef struct {
    int64_t steps;
    double seconds;
} dp_interval;

/* A number of steps, or a percentage of the schedule's. */
typedef struct {
    double amount;
    bool is_percentage;
} dp_steps;

enum { DP_MOST_KEYS = 128 };

/* Starts zeroed. Choices are ints that index the key's words. */
typedef struct {
    struct {
        char *dir;
        int64_t seed, threads;
        int device;
        bool self_check;
    } run;
    struct {
        char *from;
        bool random_weights;
        int family, tie_embeddings;
        int64_t layers, heads, width, context, vocab_size, ffn_width, kv_heads, head_size;
        double rope_theta, dropout;
        dp_sizes hidden; /* Its count may be DP_UNSET. */
        int activation, norm;
        char *library;
        json_t *options; /* Texts and lists of texts, by name. */
        dp_strings freeze;
        dp_model_options settled; /* No key: it also holds what only a config.json can say. */
    } model;
    struct {
        dp_strings train, validation;
        double validation_fraction;
        char *tokenizer, *cache_dir;
        int64_t sequence_length;
        int chat_format;
        bool shuffle;
        dp_strings train_labels, validation_labels, ignore_columns;
        char *label_column;
        int task, missing, bad_rows, decimal_mark, class_case, holdout;
        char *encoding;
        bool filter;
    } data;
    struct {
        int64_t steps, global_batch, micro_batch, accumulation_steps, eval_every, eval_samples;
        double epochs, label_smoothing;
        int precision, recompute, cuda_graphs;
        double loss_scale, loss_scale_growth, loss_scale_backoff, min_loss_scale;
        int64_t loss_scale_window, max_skipped;
    } train;
    struct {
        int name, schedule;
        double lr, betas[2], eps, momentum, weight_decay, clip_norm, min_lr;
        dp_steps warmup_steps, decay_steps;
        int64_t schedule_steps;
        int64_t schedule_start; /* No key: the step at which a branch came to other data. */
        bool shard;
    } optimizer;
    struct {
        int backend, reduce;
        int64_t bucket_size;
        double timeout;
    } comm;
    struct {
        dp_interval every;
        int64_t keep, keep_every;
        int resume;
        char *init_from, *mirror;
        bool new_data, allow_changes;
    } checkpoint;
    struct {
        int notice;
        char *endpoint;
        double grace;
    } preemption;
    struct {
        bool timing, tensorboard, html;
        char *prometheus;
    } report;
    struct {
        int64_t steps[2];
    } profile;
    char *nccl_file;       /* Only while loading. */
    dp_nccl_settings nccl; /* The file's, with the section's on top. */

    char *name;                  /* The file that was loaded. */
    dp_strings overrides;        /* As they were typed, for a message that repeats the command. */
    char *origins[DP_MOST_KEYS]; /* By key: "file:line", "command line", or NULL for a default. */
} dp_config;

/* Reads the file and its includes, applies the "key=value" overrides, and checks the result. The
 * caller frees the config, also on failure. */
dp_status dp_config_load(dp_config *config, const char *path, int override_count,
                         char *const *overrides, dp_error *err);
/* Likewise from text that dp_config_render wrote. */
dp_status dp_config_parse(dp_config *config, const char *name, const char *text, dp_error *err);
void dp_config_free(dp_config *config);

/* Whether the data is tables or arrays, and not text. */
static inline bool dp_config_has_rows(const dp_config *config) {
    return config->data.label_column || config->data.train_labels.count > 0;
}

/* Every key as YAML. With `absolute`, it means the same from any folder. The caller frees it. */
char *dp_config_render(const dp_config *config, bool absolute);
/* Fails with "key is X here and Y <elsewhere>" for the first key of at least that effect
 * on which the two differ. */
dp_status dp_config_compare(const dp_config *here, const dp_config *other, dp_effect least,
                            const char *elsewhere, dp_error *err);
/* Of the keys that have an effect. */
uint64_t dp_config_hash(const dp_config *config);
/* Fails with the message, after where the key was set and its name. */
dp_status dp_config_refuse(const dp_config *config, const char *key, dp_error *err,
                           const char *format, ...) DP_PRINTF(4);
/* Warns of settings that have no effect, once the schedule's length is known. */
void dp_config_warn(const dp_config *config);
/* The reference tables, in Markdown. The caller frees them. */
char *dp_config_reference(void);
