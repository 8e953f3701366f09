/* Llama, Qwen2 and Qwen3. */
#include "trainer/models/family.h"

static dp_scope scope(int layer, const char *part) {
    return dp_layer_scope("model.layers", layer, part);
}

static dp_linear_options projection(float deviation, bool has_bias) {
    return (dp_linear_options){deviation, .no_bias = !has_bias};
}

static dp_rotation rotation_of(const dp_model_options *o) {
    const dp_rope_stretch *s = &o->rope_stretch;
    return (dp_rotation){o->rope_theta, s->factor, s->low_frequency_factor,
                         s->high_frequency_factor, (double)s->original_context};
}

static dp_value attend(dp_graph *g, const dp_model_options *o, int layer, dp_value x) {
    dp_scope own = scope(layer, "self_attn"), queries = scope(layer, "self_attn.q_proj");
    dp_scope keys = scope(layer, "self_attn.k_proj"), values = scope(layer, "self_attn.v_proj");
    dp_projection qkv[] = {{queries.text, o->heads * o->head_size},
                           {keys.text, o->kv_heads * o->head_size},
                           {values.text, o->kv_heads * o->head_size}};
    dp_heads heads = {o->heads, o->kv_heads};
    bool has_bias = o->attention_bias || o->variant == DP_VARIANT_QWEN2;
    x = dp_linears(g, qkv, DP_COUNT(qkv), x, projection((float)DP_INITIAL_DEVIATION, has_bias));
    x = dp_rotary(g, x, heads, rotation_of(o), o->variant == DP_VARIANT_QWEN3 ? own.text : NULL,
                  (float)o->norm_epsilon);
    x = dp_attention(g, x, heads, o->dropout);
    return dp_linear(g, scope(layer, "self_attn.o_proj").text, x, o->width,
                     projection(dp_residual_deviation(o), o->attention_bias));
}

static dp_value feed_forward(dp_graph *g, const dp_model_options *o, int layer, dp_value x) {
    dp_scope gate = scope(layer, "mlp.gate_proj"), up = scope(layer, "mlp.up_proj");
    dp_projection halves[] = {{gate.text, o->ffn_width}, {up.text, o->ffn_width}};
    dp_linear_options gated = projection((float)DP_INITIAL_DEVIATION, o->mlp_bias);
    gated.activation = DP_ACTIVATION_SWIGLU;
    x = dp_linears(g, halves, DP_COUNT(halves), x, gated);
    return dp_linear(g, scope(layer, "mlp.down_proj").text, x, o->width,
                     projection(dp_residual_deviation(o), o->mlp_bias));
}

void dp_llama_build(dp_graph *g, const dp_model_options *o) {
    dp_norm_options norm = {(float)o->norm_epsilon, o->dropout, .rms = true};
    dp_param tokens = dp_matrix(g, "model.embed_tokens", "weight", o->vocab_size, o->width,
                                (float)DP_INITIAL_DEVIATION);
    dp_value stream = dp_embedding(g, tokens, DP_NO_PARAM, o->dropout);
    dp_value x = DP_NO_VALUE; /* Each norm first adds the branch before it to the stream. */
    for (int layer = 0; layer < o->layers; layer++) {
        dp_begin_block(g);
        x = dp_add_norm(g, scope(layer, "input_layernorm").text, &stream, x, norm);
        x = attend(g, o, layer, x);
        x = dp_add_norm(g, scope(layer, "post_attention_layernorm").text, &stream, x, norm);
        x = feed_forward(g, o, layer, x);
    }
    x = dp_add_norm(g, "model.norm", &stream, x, norm);
    dp_head_loss(g, x, dp_head_weight(g, o, tokens));
}
