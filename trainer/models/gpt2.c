#include "trainer/models/family.h"

static dp_scope scope(int layer, const char *part) {
    return dp_layer_scope("transformer.h", layer, part);
}

/* Each norm first adds the branch before it to the stream, so a block takes the previous block's
 * last branch and returns its own. */
static dp_value block(dp_graph *g, const dp_model_options *o, int layer, dp_value *stream,
                      dp_value branch) {
    dp_linear_options plain = {(float)DP_INITIAL_DEVIATION, .by_input = true};
    dp_linear_options gelu = {plain.deviation, DP_ACTIVATION_GELU, .by_input = true};
    dp_linear_options scaled = {dp_residual_deviation(o), .by_input = true};
    dp_norm_options norm = {(float)o->norm_epsilon, o->dropout};
    dp_begin_block(g);
    dp_value x = dp_add_norm(g, scope(layer, "ln_1").text, stream, branch, norm);
    x = dp_linear(g, scope(layer, "attn.c_attn").text, x, 3 * o->width, plain);
    x = dp_attention(g, x, (dp_heads){o->heads, o->heads}, o->dropout);
    x = dp_linear(g, scope(layer, "attn.c_proj").text, x, o->width, scaled);
    x = dp_add_norm(g, scope(layer, "ln_2").text, stream, x, norm);
    x = dp_linear(g, scope(layer, "mlp.c_fc").text, x, o->ffn_width, gelu);
    return dp_linear(g, scope(layer, "mlp.c_proj").text, x, o->width, scaled);
}

void dp_gpt2_build(dp_graph *g, const dp_model_options *o) {
    float deviation = (float)DP_INITIAL_DEVIATION;
    dp_param tokens = dp_matrix(g, "transformer.wte", "weight", o->vocab_size, o->width, deviation);
    dp_param positions = dp_matrix(g, "transformer.wpe", "weight", o->context, o->width, deviation);
    dp_value stream = dp_embedding(g, tokens, positions, o->dropout);
    dp_value branch = DP_NO_VALUE;
    for (int layer = 0; layer < o->layers; layer++)
        branch = block(g, o, layer, &stream, branch);
    dp_value x = dp_add_norm(g, "transformer.ln_f", &stream, branch,
                             (dp_norm_options){(float)o->norm_epsilon, o->dropout});
    dp_head_loss(g, x, dp_head_weight(g, o, tokens));
}
