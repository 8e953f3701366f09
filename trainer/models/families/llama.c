/* Llama, Qwen2 and Qwen3. Where a config.json lacks a key, the fallback is Transformers' own. */
#include <inttypes.h>
#include <string.h>

#include "trainer/models/family.h"

enum { LARGEST_HEAD = 1024 };

/* These two are in the order of dp_variant. */
static const char *const model_types[] = {"llama", "qwen2", "qwen3", NULL};
static const struct {
    const char *with_head, *without_head;
    int64_t vocab_size, ffn_width, context;
} variants[] = {
    {"LlamaForCausalLM", "LlamaModel", 32000, 11008, 2048},
    {"Qwen2ForCausalLM", "Qwen2Model", 151936, 22016, 32768},
    {"Qwen3ForCausalLM", "Qwen3Model", 151936, 22016, 32768},
};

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

static void build(dp_graph *g, const dp_model_options *o) {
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

static dp_model_objection check(const dp_model_options *o) {
    dp_model_objection objection = dp_transformer_check(o);
    if (objection.key)
        return objection;
    if (o->kv_heads != 0 && o->heads % o->kv_heads != 0)
        return dp_object_to("model.kv_heads", "model.heads",
                            "%" PRId64 " does not divide model.heads, %" PRId64, o->kv_heads,
                            o->heads);
    int64_t size = o->head_size ? o->head_size : o->width / o->heads;
    if (size % 2 != 0 || size > LARGEST_HEAD)
        return dp_object_to(o->head_size ? "model.head_size" : "model.heads", NULL,
                            "a head's size must be even and at most 1,024, but it is %" PRId64,
                            size);
    return objection;
}

static void complete(dp_model_options *o) {
    dp_transformer_complete(o);
    if (o->ffn_width == 0)
        o->ffn_width = dp_round_up(dp_ceil_div(8 * o->width, 3), 64);
    if (o->rope_theta == 0)
        o->rope_theta = 10000;
}

static void read_heads(dp_config_reader *r, dp_model_options *o) {
    o->heads = dp_read_count(r, "num_attention_heads", 32, DP_MOST_HEADS);
    o->kv_heads = dp_read_count(r, "num_key_value_heads", o->heads, DP_MOST_HEADS);
    bool has_own_size = o->variant == DP_VARIANT_QWEN3;
    o->head_size =
        dp_read_count(r, "head_dim", has_own_size ? 128 : o->width / o->heads, LARGEST_HEAD);
    if (o->heads % o->kv_heads != 0)
        dp_read_refuse(r, "num_key_value_heads", "it must divide num_attention_heads");
    if (o->width % o->heads != 0 && !has_own_size && !dp_read_value(r, "head_dim"))
        dp_read_refuse(r, "num_attention_heads", "it must divide hidden_size");
    if (o->head_size % 2 != 0 || o->head_size > LARGEST_HEAD)
        dp_read_refuse(r, "head_dim", "a head's size must be even, and at most 1,024");
}

static void require_whole_rotation(dp_config_reader *r) {
    if (dp_read_positive(r, "partial_rotary_factor", 1) != 1)
        dp_read_refuse(r, "partial_rotary_factor", "rotating part of a head is not implemented");
    dp_read_unused(r, "rope_interleaved");
    dp_read_unused(r, "mrope_section");
}

static dp_rope_stretch read_stretch(dp_config_reader *rope, int64_t context) {
    static const char *const factors[] = {"factor", "low_freq_factor", "high_freq_factor"};
    double values[DP_COUNT(factors)];
    for (int i = 0; i < DP_COUNT(factors); i++) {
        values[i] = dp_read_positive(rope, factors[i], 0);
        if (values[i] == 0)
            dp_read_refuse(rope, factors[i], "llama3 needs it");
    }
    if (values[2] <= values[1])
        dp_read_refuse(rope, factors[2], "it must be above low_freq_factor");
    return (dp_rope_stretch){
        values[0], values[1], values[2],
        dp_read_count(rope, "original_max_position_embeddings", context, DP_LONGEST_CONTEXT)};
}

static void read_rope_section(dp_config_reader *rope, dp_model_options *o) {
    const char *type_key = dp_read_value(rope, "rope_type") ? "rope_type" : "type";
    const char *type = dp_read_word(rope, type_key, "default");
    o->rope_theta = dp_read_positive(rope, "rope_theta", o->rope_theta);
    require_whole_rotation(rope);
    dp_read_unused(rope, "full_attention"); /* A section for each kind of layer. */
    if (strcmp(type, "llama3") == 0)
        o->rope_stretch = read_stretch(rope, o->context);
    else if (strcmp(type, "default") != 0)
        dp_read_refuse(rope, type_key, "only the rope types default and llama3 are implemented");
}

/* Transformers 4 writes rope_theta and rope_scaling; 5 joins the two as rope_parameters. */
static void read_rope(dp_config_reader *r, dp_model_options *o) {
    o->rope_theta = dp_read_positive(r, "rope_theta", 10000);
    require_whole_rotation(r);
    const char *key = dp_read_value(r, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    dp_config_reader rope = {dp_read_value(r, key), DP_OK, r->err};
    if (!rope.config)
        return;
    if (!json_is_object(rope.config)) {
        dp_read_refuse(r, key, "it must be an object");
        return;
    }
    read_rope_section(&rope, o);
    r->status = rope.status;
    if (r->status != DP_OK)
        dp_error_prefix(r->err, "%s", key);
    if (o->rope_stretch.factor > 0)
        o->rope_stretch.original_context =
            dp_read_count(r, "original_max_position_embeddings", o->rope_stretch.original_context,
                          DP_LONGEST_CONTEXT);
}

/* Qwen's configs name a window that they do not use. */
static void require_full_attention(dp_config_reader *r, const dp_model_options *o) {
    static const char reason[] = "attention in a sliding window is not implemented";
    if (dp_read_flag(r, "use_sliding_window", false))
        dp_read_refuse(r, "use_sliding_window", reason);
    if (o->variant == DP_VARIANT_LLAMA &&
        dp_read_count(r, "sliding_window", o->context, INT32_MAX) < o->context)
        dp_read_refuse(r, "sliding_window", reason);
    const json_t *kinds = dp_read_value(r, "layer_types");
    for (size_t i = 0; i < json_array_size(kinds); i++) {
        const char *kind = json_string_value(json_array_get(kinds, i));
        if (!kind || strcmp(kind, "full_attention") != 0)
            dp_read_refuse(r, "layer_types",
                           "only full_attention is implemented, and no sliding window");
    }
    dp_read_unused(r, "dual_chunk_attention_config");
    dp_read_unused(r, "use_mrope");
}

static void read_config(dp_config_reader *r, int type, dp_model_options *o) {
    dp_variant variant = o->variant = (dp_variant)type;
    dp_read_architecture(r, variants[variant].with_head, variants[variant].without_head);
    const char *activation = dp_read_word(r, "hidden_act", "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        dp_read_refuse(r, "hidden_act", "only silu is implemented");

    o->layers = dp_read_count(r, "num_hidden_layers", 32, DP_MOST_LAYERS);
    o->width = dp_read_count(r, "hidden_size", 4096, DP_WIDEST);
    o->ffn_width =
        dp_read_count(r, "intermediate_size", variants[variant].ffn_width, DP_WIDEST_FFN);
    o->context =
        dp_read_count(r, "max_position_embeddings", variants[variant].context, DP_LONGEST_CONTEXT);
    o->vocab_size =
        dp_read_count(r, "vocab_size", variants[variant].vocab_size, DP_LARGEST_VOCABULARY);
    o->norm_epsilon = dp_read_positive(r, "rms_norm_eps", 1e-6);
    o->separate_head = !dp_read_flag(r, "tie_word_embeddings", false);
    o->attention_bias = variant != DP_VARIANT_QWEN2 && dp_read_flag(r, "attention_bias", false);
    o->mlp_bias = variant == DP_VARIANT_LLAMA && dp_read_flag(r, "mlp_bias", false);
    read_heads(r, o);
    read_rope(r, o);
    require_full_attention(r, o);
}

static json_t *write_stretch(const dp_rope_stretch *s) {
    if (s->factor == 0)
        return json_null();
    return json_pack("{s:s, s:f, s:f, s:f, s:I}", "rope_type", "llama3", "factor", s->factor,
                     "low_freq_factor", s->low_frequency_factor, "high_freq_factor",
                     s->high_frequency_factor, "original_max_position_embeddings",
                     (json_int_t)s->original_context);
}

static json_t *write_config(const dp_model_options *o) {
    json_t *config = json_pack("{s:[s], s:s, s:s}", "architectures", variants[o->variant].with_head,
                               "model_type", model_types[o->variant], "hidden_act", "silu");
    json_object_set_new(config, "num_hidden_layers", json_integer(o->layers));
    json_object_set_new(config, "num_attention_heads", json_integer(o->heads));
    json_object_set_new(config, "num_key_value_heads", json_integer(o->kv_heads));
    json_object_set_new(config, "head_dim", json_integer(o->head_size));
    json_object_set_new(config, "hidden_size", json_integer(o->width));
    json_object_set_new(config, "intermediate_size", json_integer(o->ffn_width));
    json_object_set_new(config, "max_position_embeddings", json_integer(o->context));
    json_object_set_new(config, "attention_dropout", json_real(o->dropout));
    json_object_set_new(config, "rms_norm_eps", json_real(o->norm_epsilon));
    json_object_set_new(config, "rope_theta", json_real(o->rope_theta));
    json_object_set_new(config, "rope_scaling", write_stretch(&o->rope_stretch));
    if (o->variant != DP_VARIANT_QWEN2)
        json_object_set_new(config, "attention_bias", json_boolean(o->attention_bias));
    if (o->variant == DP_VARIANT_LLAMA)
        json_object_set_new(config, "mlp_bias", json_boolean(o->mlp_bias));
    else
        json_object_set_new(config, "use_sliding_window", json_false());
    return dp_transformer_write(config, o);
}

const dp_family_descriptor dp_llama_family = {
    .model_types = model_types,
    .takes_text = true,
    .keys = DP_WORDS(DP_TRANSFORMER_KEYS, "model.kv_heads", "model.head_size", "model.rope_theta"),
    .keys_suffice = true,
    .check = check,
    .complete = complete,
    .read = read_config,
    .build = build,
    .write = write_config,
    .summarise = dp_transformer_summarise,
};
