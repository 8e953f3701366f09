#include "trainer/models/family.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/units.h"

dp_scope dp_layer_scope(const char *layers, int layer, const char *part) {
    dp_scope scope;
    snprintf(scope.text, sizeof scope.text, "%s.%d.%s", layers, layer, part);
    return scope;
}

dp_model_objection dp_object_to(const char *key, const char *other, const char *format, ...) {
    dp_model_objection objection = {key, other};
    va_list args;
    va_start(args, format);
    vsnprintf(objection.reason, sizeof objection.reason, format, args);
    va_end(args);
    return objection;
}

dp_model_objection dp_transformer_check(const dp_model_options *o) {
    if (o->head_size != 0 || o->width % o->heads == 0)
        return (dp_model_objection){0};
    return dp_object_to("model.heads", "model.width",
                        "%" PRId64 " heads do not divide model.width, %" PRId64, o->heads,
                        o->width);
}

void dp_transformer_complete(dp_model_options *o) {
    if (o->norm_epsilon == 0)
        o->norm_epsilon = 1e-5;
    if (o->kv_heads == 0)
        o->kv_heads = o->heads;
    if (o->head_size == 0)
        o->head_size = o->width / o->heads;
}

json_t *dp_transformer_write(json_t *config, const dp_model_options *o) {
    json_object_set_new(config, "vocab_size", json_integer(o->vocab_size));
    json_object_set_new(config, "tie_word_embeddings", json_boolean(!o->separate_head));
    json_object_set_new(config, "initializer_range", json_real(DP_INITIAL_DEVIATION));
    json_object_set_new(config, "torch_dtype", json_string("float32"));
    /* Left out, they would default to the tokens of the family's first model. */
    json_object_set_new(config, "bos_token_id", json_null());
    json_object_set_new(config, "eos_token_id", json_null());
    return config;
}

void dp_transformer_summarise(dp_text *text, const dp_model_options *o) {
    dp_text_add(text, ", %s layer%s of width %s", dp_count_label(o->layers).text,
                o->layers == 1 ? "" : "s", dp_count_label(o->width).text);
}

float dp_residual_deviation(const dp_model_options *o) {
    return (float)(DP_INITIAL_DEVIATION / sqrt(2 * (double)o->layers));
}

dp_param dp_head_weight(dp_graph *graph, const dp_model_options *o, dp_param tokens) {
    if (!o->separate_head)
        return tokens;
    return dp_matrix(graph, "lm_head", "weight", o->vocab_size, o->width,
                     (float)DP_INITIAL_DEVIATION);
}

void dp_own_type_read(dp_config_reader *r, dp_model_options *o) {
    const char *const tasks[] = {dp_task_name(DP_TASK_TEXT), dp_task_name(DP_TASK_CLASSIFY),
                                 dp_task_name(DP_TASK_REGRESS), NULL};
    o->task = (dp_task)dp_read_choice(r, "task", tasks);
    if (o->task == DP_TASK_TEXT) {
        o->context = dp_read_count(r, "context", 1, DP_LONGEST_CONTEXT);
        o->vocab_size = dp_read_count(r, "vocab_size", 1, DP_LARGEST_VOCABULARY);
    } else {
        o->inputs = dp_read_count(r, "inputs", 1, DP_LARGEST_VOCABULARY);
        o->outputs = dp_read_count(r, "outputs", 1, DP_LARGEST_VOCABULARY);
    }
}

json_t *dp_own_type_write(const char *model_type, const dp_model_options *o) {
    bool is_text = o->task == DP_TASK_TEXT;
    return json_pack(
        "{s:s, s:s, s:I, s:I}", "model_type", model_type, "task", dp_task_name(o->task),
        is_text ? "context" : "inputs", (json_int_t)(is_text ? o->context : o->inputs),
        is_text ? "vocab_size" : "outputs", (json_int_t)(is_text ? o->vocab_size : o->outputs));
}
