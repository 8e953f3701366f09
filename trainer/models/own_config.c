/* The config.json of the two families that Transformers does not have. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "trainer/models/family.h"

static void describe_mlp(json_t *config, const dp_model_options *o) {
    json_t *hidden = json_array();
    for (int i = 0; i < o->hidden.count; i++)
        json_array_append_new(hidden, json_integer(o->hidden.at[i]));
    json_object_set_new(config, "hidden", hidden);
    json_object_set_new(config, "activation", json_string(dp_mlp_activation_names[o->activation]));
    json_object_set_new(config, "norm", json_string(dp_mlp_norm_names[o->norm]));
}

static void describe_plugin(json_t *config, const dp_model_options *o) {
    json_t *options = json_loads(o->plugin_options, 0, NULL);
    json_object_set_new(config, "options", options ? options : json_object());
    json_object_set_new(config, "graph", json_sprintf("%016" PRIx64, o->fingerprint));
}

json_t *dp_own_describe(const dp_model_options *o) {
    bool is_mlp = o->family == DP_FAMILY_MLP, is_text = o->task == DP_TASK_TEXT;
    json_t *config = json_pack(
        "{s:s, s:s, s:I, s:I}", "model_type", is_mlp ? DP_MLP_TYPE : DP_PLUGIN_TYPE, "task",
        dp_task_name(o->task), is_text ? "context" : "inputs",
        (json_int_t)(is_text ? o->context : o->inputs), is_text ? "vocab_size" : "outputs",
        (json_int_t)(is_text ? o->vocab_size : o->outputs));
    (is_mlp ? describe_mlp : describe_plugin)(config, o);
    return config;
}

static int read_choice(dp_config_reader *r, const char *key, const char *const *choices) {
    const char *word = dp_read_word(r, key, choices[0]);
    for (int i = 0; choices[i]; i++) {
        if (strcmp(word, choices[i]) == 0)
            return i;
    }
    dp_read_refuse(r, key, "that is not implemented");
    return 0;
}

static void read_mlp(dp_config_reader *r, dp_model_options *o) {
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
    o->activation = (dp_mlp_activation)read_choice(r, "activation", dp_mlp_activation_names);
    o->norm = (dp_mlp_norm)read_choice(r, "norm", dp_mlp_norm_names);
}

bool dp_model_set_plugin_options(dp_model_options *o, const json_t *options) {
    memset(o->plugin_options, 0, sizeof o->plugin_options);
    return json_object_size(options) == 0 ||
           json_dumpb(options, o->plugin_options, sizeof o->plugin_options - 1,
                      JSON_COMPACT | JSON_SORT_KEYS) < sizeof o->plugin_options;
}

static void read_plugin(dp_config_reader *r, dp_model_options *o) {
    if (!dp_model_set_plugin_options(o, dp_read_value(r, "options")))
        dp_read_refuse(r, "options", "that is too long");
    o->fingerprint = strtoull(dp_read_word(r, "graph", "0"), NULL, 16);
}

dp_model_options dp_own_read_config(dp_config_reader *r, dp_family family) {
    const char *const tasks[] = {dp_task_name(DP_TASK_TEXT), dp_task_name(DP_TASK_CLASSIFY),
                                 dp_task_name(DP_TASK_REGRESS), NULL};
    dp_model_options o = {.family = family, .task = (dp_task)read_choice(r, "task", tasks)};
    if (o.task == DP_TASK_TEXT) {
        o.context = dp_read_count(r, "context", 1, DP_LONGEST_CONTEXT);
        o.vocab_size = dp_read_count(r, "vocab_size", 1, DP_LARGEST_VOCABULARY);
    } else {
        o.inputs = dp_read_count(r, "inputs", 1, DP_LARGEST_VOCABULARY);
        o.outputs = dp_read_count(r, "outputs", 1, DP_LARGEST_VOCABULARY);
    }
    (family == DP_FAMILY_MLP ? read_mlp : read_plugin)(r, &o);
    return o;
}
