#include "trainer/models/model.h"

#include <inttypes.h>
#include <string.h>

#include "common/units.h"
#include "trainer/models/family.h"

const char *dp_family_name(dp_family family) {
    static const char *const names[] = {"gpt2", "llama", "mlp", "plugin"};
    return names[family];
}

char *dp_model_summary(const dp_model_options *o) {
    dp_text text = {0};
    dp_text_add(&text, "%s", dp_family_name(o->family));
    if (dp_is_transformer(o->family))
        dp_text_add(&text, ", %s layer%s of width %s", dp_count_label(o->layers).text,
                    o->layers == 1 ? "" : "s", dp_count_label(o->width).text);
    if (o->family != DP_FAMILY_MLP)
        return text.data;
    dp_text_add(&text, " %" PRId64, o->inputs);
    for (int i = 0; i < o->hidden.count; i++)
        dp_text_add(&text, "-%" PRId64, o->hidden.at[i]);
    dp_text_add(&text, "-%" PRId64, o->outputs);
    return text.data;
}

dp_model_options dp_model_complete(dp_model_options o) {
    if (!dp_is_transformer(o.family))
        return o;
    bool is_llama = o.family == DP_FAMILY_LLAMA;
    if (o.ffn_width == 0)
        o.ffn_width = is_llama ? dp_round_up(dp_ceil_div(8 * o.width, 3), 64) : 4 * o.width;
    if (o.norm_epsilon == 0)
        o.norm_epsilon = 1e-5;
    if (o.kv_heads == 0)
        o.kv_heads = o.heads;
    if (o.head_size == 0)
        o.head_size = o.width / o.heads;
    if (o.rope_theta == 0 && is_llama)
        o.rope_theta = 10000;
    return o;
}

json_t *dp_model_describe(const dp_model_options *options) {
    if (!dp_is_transformer(options->family))
        return dp_own_describe(options);
    dp_model_options o = dp_model_complete(*options);
    json_t *config = o.family == DP_FAMILY_GPT2 ? dp_gpt2_describe(&o) : dp_llama_describe(&o);
    json_object_set_new(config, "vocab_size", json_integer(o.vocab_size));
    json_object_set_new(config, "tie_word_embeddings", json_boolean(!o.separate_head));
    json_object_set_new(config, "initializer_range", json_real(DP_INITIAL_DEVIATION));
    json_object_set_new(config, "torch_dtype", json_string("float32"));
    /* Left out, they would default to the tokens of the family's first model. */
    json_object_set_new(config, "bos_token_id", json_null());
    json_object_set_new(config, "eos_token_id", json_null());
    return config;
}

static void refuse_other_kinds(dp_config_reader *r) {
    dp_read_unused(r, "quantization_config");
    dp_read_unused(r, "pruned_heads");
    dp_read_unused(r, "add_cross_attention");
    dp_read_unused(r, "is_encoder_decoder");
    dp_read_unused(r, "use_bidirectional_attention");
    if (!dp_read_flag(r, "is_causal", true))
        dp_read_refuse(r, "is_causal", "only causal attention is implemented");
    const json_t *classes = dp_read_value(r, "auto_map");
    if (json_object_get(classes, "AutoModelForCausalLM") || json_object_get(classes, "AutoModel"))
        dp_read_refuse(r, "auto_map", "a model's own Python code cannot be run");
}

static dp_model_options read_family(dp_config_reader *r) {
    const char *type = dp_read_word(r, "model_type", "");
    if (strcmp(type, "gpt2") == 0)
        return dp_gpt2_read_config(r);
    if (strcmp(type, "llama") == 0)
        return dp_llama_read_config(r, DP_VARIANT_LLAMA);
    if (strcmp(type, "qwen2") == 0)
        return dp_llama_read_config(r, DP_VARIANT_QWEN2);
    if (strcmp(type, "qwen3") == 0)
        return dp_llama_read_config(r, DP_VARIANT_QWEN3);
    if (strcmp(type, DP_MLP_TYPE) == 0 || strcmp(type, DP_PLUGIN_TYPE) == 0)
        return dp_own_read_config(r, strcmp(type, DP_MLP_TYPE) == 0 ? DP_FAMILY_MLP
                                                                    : DP_FAMILY_PLUGIN);
    dp_read_refuse(r, "model_type", "only gpt2, llama, qwen2 and qwen3 are implemented");
    return (dp_model_options){.heads = 1};
}

dp_status dp_model_read_config(const json_t *config, dp_model_options *options, dp_error *err) {
    dp_config_reader reader = {config, DP_OK, err};
    dp_model_options read = read_family(&reader);
    refuse_other_kinds(&reader);
    if (reader.status == DP_OK)
        *options = dp_model_complete(read);
    return reader.status;
}
