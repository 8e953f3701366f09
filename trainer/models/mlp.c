#include <math.h>

#include "trainer/models/family.h"

const char *const dp_mlp_activation_names[] = {"relu", "gelu", "tanh", "silu", NULL};
const char *const dp_mlp_norm_names[] = {"none", "layer", "rms", NULL};

/* Linear, norm, activation, dropout. */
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

void dp_mlp_build(dp_graph *g, const dp_model_options *o) {
    dp_value x = dp_features(g);
    for (int layer = 0; layer < o->hidden.count; layer++)
        x = hidden_layer(g, o, layer, x);
    dp_loss(g, dp_linear(g, "head", x, dp_output_size(g), (dp_linear_options){0}));
}
