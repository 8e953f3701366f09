/* A multilayer perceptron, for tables and arrays. */
#include <inttypes.h>
#include <math.h>

#include "trainer/models/family.h"

#define MODEL_TYPE DP_OWN_TYPE_PREFIX "mlp"

const char *const dp_mlp_activation_names[] = {"relu", "gelu", "tanh", "silu", NULL};
const char *const dp_mlp_norm_names[] = {"none", "layer", "rms", NULL};

/* A hidden layer is a linear layer, a norm, an activation and dropout, in that order. */
static dp_value hidden_layer(dp_graph *g, const dp_model_options *o, int layer, dp_value x) {
    static const dp_activation activations[] = {DP_ACTIVATION_RELU, DP_ACTIVATION_GELU,
                                                DP_ACTIVATION_TANH, DP_ACTIVATION_SILU};
    dp_activation activation = activations[o->activation];
    bool has_norm = o->norm != DP_MLP_NO_NORM;
    /* He's initialisation makes up for an activation that passes about half of its input. */
    float gain = o->activation == DP_MLP_TANH ? 1 : 2;
    dp_linear_options linear = {sqrtf(gain / (float)dp_width(g, x)),
                                has_norm ? DP_ACTIVATION_NONE : activation};
    dp_begin_block(g);
    x = dp_linear(g, dp_layer_scope("layers", layer, "linear").text, x, o->hidden.at[layer],
                  linear);
    if (has_norm) {
        x = dp_norm(g, dp_layer_scope("layers", layer, "norm").text, x,
                    (dp_norm_options){.rms = o->norm == DP_MLP_RMS_NORM});
        x = dp_activate(g, x, activation);
    }
    return o->dropout > 0 ? dp_drop(g, x, o->dropout) : x;
}

static void build(dp_graph *g, const dp_model_options *o) {
    dp_value x = dp_features(g);
    for (int layer = 0; layer < o->hidden.count; layer++)
        x = hidden_layer(g, o, layer, x);
    dp_loss(g, dp_linear(g, "head", x, dp_output_size(g), (dp_linear_options){0}));
}

static void read_config(dp_config_reader *r, int type, dp_model_options *o) {
    dp_own_type_read(r, o);
    const json_t *hidden = dp_read_value(r, "hidden");
    bool is_valid = json_is_array(hidden) && json_array_size(hidden) <= DP_MOST_SIZES;
    for (size_t i = 0; is_valid && i < json_array_size(hidden); i++) {
        int64_t size = o->hidden.at[o->hidden.count++] =
            json_integer_value(json_array_get(hidden, i));
        is_valid = size >= 1 && size <= DP_WIDEST_FFN;
    }
    if (!is_valid)
        dp_read_refuse(r, "hidden", "it must be a list of sizes");
    if (o->task == DP_TASK_TEXT)
        dp_read_refuse(r, "task", "it must be classify or regress");
    o->activation = (dp_mlp_activation)dp_read_choice(r, "activation", dp_mlp_activation_names);
    o->norm = (dp_mlp_norm)dp_read_choice(r, "norm", dp_mlp_norm_names);
}

static json_t *write_config(const dp_model_options *o) {
    json_t *config = dp_own_type_write(MODEL_TYPE, o), *hidden = json_array();
    for (int i = 0; i < o->hidden.count; i++)
        json_array_append_new(hidden, json_integer(o->hidden.at[i]));
    json_object_set_new(config, "hidden", hidden);
    json_object_set_new(config, "activation", json_string(dp_mlp_activation_names[o->activation]));
    json_object_set_new(config, "norm", json_string(dp_mlp_norm_names[o->norm]));
    return config;
}

static void summarise(dp_text *text, const dp_model_options *o) {
    dp_text_add(text, " %" PRId64, o->inputs);
    for (int i = 0; i < o->hidden.count; i++)
        dp_text_add(text, "-%" PRId64, o->hidden.at[i]);
    dp_text_add(text, "-%" PRId64, o->outputs);
}

const dp_family_descriptor dp_mlp_family = {
    .model_types = DP_WORDS(MODEL_TYPE),
    .takes_rows = true,
    .keys = DP_WORDS("model.hidden", "model.activation", "model.norm", "model.dropout"),
    .read = read_config,
    .build = build,
    .write = write_config,
    .summarise = summarise,
};
