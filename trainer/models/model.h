/* The model families. The language models have Hugging Face's parameter names and shapes. */
#pragma once

#include <jansson.h>

#include "common/error.h"
#include "common/text.h"
#include "trainer/api/dptrain.h"
#include "trainer/task.h"

typedef enum { DP_FAMILY_GPT2, DP_FAMILY_LLAMA, DP_FAMILY_MLP, DP_FAMILY_PLUGIN } dp_family;

/* The members of the llama family. Qwen2 has biases on its queries, keys and values, and Qwen3
 * normalises its queries and keys. */
typedef enum { DP_VARIANT_LLAMA, DP_VARIANT_QWEN2, DP_VARIANT_QWEN3 } dp_variant;

/* Llama 3's stretching of the slow rotary frequencies. A factor of 0 turns it off. */
typedef struct {
    double factor, low_frequency_factor, high_frequency_factor;
    int64_t original_context;
} dp_rope_stretch;

enum { DP_MOST_SIZES = 64, DP_PLUGIN_OPTIONS_BYTES = 4096 };

typedef struct {
    int count;
    int64_t at[DP_MOST_SIZES];
} dp_sizes;

typedef enum { DP_MLP_RELU, DP_MLP_GELU, DP_MLP_TANH, DP_MLP_SILU } dp_mlp_activation;
typedef enum { DP_MLP_NO_NORM, DP_MLP_LAYER_NORM, DP_MLP_RMS_NORM } dp_mlp_norm;

/* In the order of those two. Each ends with NULL. */
extern const char *const dp_mlp_activation_names[], *const dp_mlp_norm_names[];

/* From `separate_head` on, 0 stands for the default. */
typedef struct {
    int64_t layers, heads, width, context, vocab_size;
    double dropout;
    dp_family family;
    bool separate_head;  /* Otherwise it is tied to the token embedding. */
    int64_t ffn_width;   /* gpt2: 4 x width. llama: 8/3 x width, rounded up to 64. */
    double norm_epsilon; /* 1e-5. */

    /* The llama family only. */
    int64_t kv_heads;  /* heads. */
    int64_t head_size; /* width / heads. */
    double rope_theta; /* 10,000. */
    dp_rope_stretch rope_stretch;
    dp_variant variant;
    bool attention_bias, mlp_bias;

    /* For tables and arrays, which settle the first three. */
    int64_t inputs, outputs;
    dp_task task;
    float label_smoothing;

    /* The mlp family only. */
    dp_sizes hidden;
    dp_mlp_activation activation;
    dp_mlp_norm norm;

    /* Plugins only. */
    char plugin_options[DP_PLUGIN_OPTIONS_BYTES]; /* As JSON. */
    uint64_t fingerprint;                         /* That its graph must have; 0 for any. */

    /* These two belong to one process, and are not stored. */
    void (*plugin)(dp_graph *);
    dp_strings frozen; /* Patterns; borrowed. */
} dp_model_options;

/* With the defaults filled in. */
dp_model_options dp_model_complete(dp_model_options options);
/* Into a zeroed graph, which is then ready to run. The caller frees it, also on failure. */
dp_status dp_model_build(dp_graph *graph, const dp_model_options *options, dp_error *err);
/* Sets a plugin's fingerprint, or checks the one that it has. */
dp_status dp_model_identify(dp_model_options *options, dp_error *err);
/* False if they are too long. Accepts NULL. */
bool dp_model_set_plugin_options(dp_model_options *options, const json_t *plugin_options);
const char *dp_family_name(dp_family family);
/* "gpt2, 4 layers of width 128". The caller frees it. */
char *dp_model_summary(const dp_model_options *options);

static inline bool dp_is_transformer(dp_family family) {
    return family == DP_FAMILY_GPT2 || family == DP_FAMILY_LLAMA;
}

/* The contents of config.json, for gpt2 and llama in a form that Transformers 4 and 5 read. The
 * caller releases it. */
json_t *dp_model_describe(const dp_model_options *options);
/* Reads a config.json into complete options without dropout. What is not implemented is refused by
 * name. */
dp_status dp_model_read_config(const json_t *config, dp_model_options *options, dp_error *err);
