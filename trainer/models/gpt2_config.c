/* GPT-2's config.json. The fallbacks are Transformers' own. */
#include <string.h>

#include "trainer/models/family.h"

/* Transformers takes the other families' names too, and prefers them. */
static int64_t read_aliased(dp_config_reader *r, const char *key, const char *alias,
                            int64_t fallback, int64_t most) {
    return dp_read_count(r, dp_read_value(r, alias) ? alias : key, fallback, most);
}

static bool is_tanh_gelu(const char *name) {
    return strcmp(name, "gelu_new") == 0 || strcmp(name, "gelu_pytorch_tanh") == 0 ||
           strcmp(name, "gelu_fast") == 0;
}

dp_model_options dp_gpt2_read_config(dp_config_reader *r) {
    dp_read_architecture(r, "GPT2LMHeadModel", "GPT2Model");
    dp_read_unused(r, "scale_attn_by_inverse_layer_idx");
    if (!dp_read_flag(r, "scale_attn_weights", true))
        dp_read_refuse(r, "scale_attn_weights", "unscaled attention is not implemented");
    if (!is_tanh_gelu(dp_read_word(r, "activation_function", "gelu_new")))
        dp_read_refuse(r, "activation_function", "only gelu_new is implemented");

    dp_model_options o = {.family = DP_FAMILY_GPT2};
    o.layers = read_aliased(r, "n_layer", "num_hidden_layers", 12, DP_MOST_LAYERS);
    o.heads = read_aliased(r, "n_head", "num_attention_heads", 12, DP_MOST_HEADS);
    o.width = read_aliased(r, "n_embd", "hidden_size", 768, DP_WIDEST);
    o.context = read_aliased(r, "n_positions", "max_position_embeddings", 1024, DP_LONGEST_CONTEXT);
    o.vocab_size = dp_read_count(r, "vocab_size", 50257, DP_LARGEST_VOCABULARY);
    o.ffn_width = dp_read_count(r, "n_inner", 4 * o.width, DP_WIDEST_FFN);
    o.norm_epsilon = dp_read_positive(r, "layer_norm_epsilon", 1e-5);
    o.separate_head = !dp_read_flag(r, "tie_word_embeddings", true);
    if (o.width % o.heads != 0)
        dp_read_refuse(r, "n_head", "it must divide n_embd");
    return o;
}

json_t *dp_gpt2_describe(const dp_model_options *o) {
    json_t *config = json_pack("{s:[s], s:s, s:s}", "architectures", "GPT2LMHeadModel",
                               "model_type", "gpt2", "activation_function", "gelu_new");
    json_object_set_new(config, "n_layer", json_integer(o->layers));
    json_object_set_new(config, "n_head", json_integer(o->heads));
    json_object_set_new(config, "n_embd", json_integer(o->width));
    json_object_set_new(config, "n_inner", json_integer(o->ffn_width));
    json_object_set_new(config, "n_positions", json_integer(o->context));
    json_object_set_new(config, "n_ctx", json_integer(o->context)); /* For llama.cpp. */
    json_object_set_new(config, "embd_pdrop", json_real(o->dropout));
    json_object_set_new(config, "attn_pdrop", json_real(o->dropout));
    json_object_set_new(config, "resid_pdrop", json_real(o->dropout));
    json_object_set_new(config, "layer_norm_epsilon", json_real(o->norm_epsilon));
    return config;
}
