/* The parts that families share. Only they and model.c include this. */
#pragma once

#include "trainer/models/hf_config.h"
#include "trainer/models/model.h"

#define DP_DECLARE_FAMILY(constant, name) extern const dp_family_descriptor dp_##name##_family;
DP_FAMILIES(DP_DECLARE_FAMILY)

/* A list for a descriptor. */
#define DP_WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The model types that Transformers does not have start with this. */
#define DP_OWN_TYPE_PREFIX "dptrain_"

/* The standard deviation of a language model's first weights. */
#define DP_INITIAL_DEVIATION 0.02

typedef struct {
    char text[64];
} dp_scope;

/* Returns "`layers`.`layer`.`part`", the scope of a layer's parameters. */
dp_scope dp_layer_scope(const char *layers, int layer, const char *part);
/* `other` may be NULL. */
dp_model_objection dp_object_to(const char *key, const char *other, const char *format, ...)
    DP_PRINTF(3);

/* For transformers that predict the next token. */

#define DP_TRANSFORMER_KEYS                                                                        \
    "model.layers", "model.heads", "model.width", "model.ffn_width", "model.tie_embeddings",       \
        "model.dropout"

/* The heads must divide the width, unless they have a size of their own. */
dp_model_objection dp_transformer_check(const dp_model_options *options);
/* Fills in the defaults of the heads and the norms. */
void dp_transformer_complete(dp_model_options *options);
/* Adds the keys that each of them has to a config.json, and returns it. */
json_t *dp_transformer_write(json_t *config, const dp_model_options *options);
void dp_transformer_summarise(dp_text *text, const dp_model_options *options);
/* What writes to the residual stream starts smaller, so its variance does not grow with depth. */
float dp_residual_deviation(const dp_model_options *options);
/* Returns the token table, or a new lm_head.weight. */
dp_param dp_head_weight(dp_graph *graph, const dp_model_options *options, dp_param tokens);

/* For the model types that Transformers does not have. */

/* Reads the task, and the sizes of the model's input and output. */
void dp_own_type_read(dp_config_reader *reader, dp_model_options *options);
/* Starts a config.json with those. */
json_t *dp_own_type_write(const char *model_type, const dp_model_options *options);
