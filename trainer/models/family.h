/* What the families share, and what each provides to model.c. */
#pragma once

#include "trainer/models/config_reader.h"
#include "trainer/models/model.h"

#define DP_INITIAL_DEVIATION 0.02
#define DP_MLP_TYPE "dptrain_mlp"
#define DP_PLUGIN_TYPE "dptrain_plugin"

typedef struct {
    char text[64];
} dp_scope;

/* `layers`.`layer`.`part` */
dp_scope dp_layer_scope(const char *layers, int layer, const char *part);
/* What writes to the residual stream starts smaller, so its variance does not grow with depth. */
float dp_residual_deviation(const dp_model_options *options);
/* The token table, or a new lm_head.weight. */
dp_param dp_head_weight(dp_graph *graph, const dp_model_options *options, dp_param tokens);

/* These take complete options. */
void dp_gpt2_build(dp_graph *graph, const dp_model_options *options);
void dp_llama_build(dp_graph *graph, const dp_model_options *options);
void dp_mlp_build(dp_graph *graph, const dp_model_options *options);
json_t *dp_own_describe(const dp_model_options *options);
json_t *dp_gpt2_describe(const dp_model_options *options);
json_t *dp_llama_describe(const dp_model_options *options);

dp_model_options dp_gpt2_read_config(dp_config_reader *reader);
dp_model_options dp_llama_read_config(dp_config_reader *reader, dp_variant variant);
dp_model_options dp_own_read_config(dp_config_reader *reader, dp_family family);
