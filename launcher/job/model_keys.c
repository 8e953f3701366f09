#include "launcher/job/model_keys.h"

#include <stdlib.h>
#include <string.h>

#include "launcher/config/keys.h"

static dp_model_options read_own(const dp_config *c, int64_t vocab_size) {
    dp_model_options o = {.family = (dp_family)c->model.family,
                          .context = dp_max(c->model.context, 0),
                          .vocab_size = vocab_size,
                          .dropout = c->model.dropout};
    if (o.family == DP_FAMILY_MLP) {
        o.hidden = c->model.hidden;
        o.activation = (dp_mlp_activation)dp_max(c->model.activation, 0);
        o.norm = (dp_mlp_norm)dp_max(c->model.norm, 0);
    }
    return o;
}

dp_model_options dp_model_keys_read(const dp_config *c, int64_t vocab_size) {
    if (!dp_is_transformer((dp_family)c->model.family))
        return read_own(c, vocab_size);
    return dp_model_complete((dp_model_options){
        .family = (dp_family)c->model.family,
        .layers = c->model.layers,
        .heads = c->model.heads,
        .width = c->model.width,
        .context = c->model.context,
        .vocab_size = vocab_size,
        .dropout = c->model.dropout,
        .ffn_width = dp_max(c->model.ffn_width, 0),
        .kv_heads = dp_max(c->model.kv_heads, 0),
        .head_size = dp_max(c->model.head_size, 0),
        .rope_theta = c->model.rope_theta == DP_UNSET ? 0 : c->model.rope_theta,
        .separate_head = c->model.tie_embeddings == false,
    });
}

static void write_transformer(dp_config *c, const dp_model_options *o) {
    c->model.layers = o->layers;
    c->model.heads = o->heads;
    c->model.width = o->width;
    c->model.ffn_width = o->ffn_width;
    c->model.kv_heads = o->kv_heads;
    c->model.head_size = o->head_size;
    c->model.rope_theta = o->family == DP_FAMILY_LLAMA ? o->rope_theta : DP_UNSET;
    c->model.tie_embeddings = !o->separate_head;
}

/* It does not release the options that the config had. */
static void write_all(dp_config *c, const dp_model_options *o) {
    c->model.family = (int)o->family;
    c->model.options = json_loads(o->plugin_options, 0, NULL);
    if (!dp_config_has_rows(c)) {
        c->model.context = o->context;
        c->model.vocab_size = o->vocab_size;
    }
    if (dp_is_transformer(o->family))
        write_transformer(c, o);
    if (o->family == DP_FAMILY_MLP) {
        c->model.hidden = o->hidden;
        c->model.activation = (int)o->activation;
        c->model.norm = (int)o->norm;
    }
}

dp_status dp_model_keys_compare(const dp_config *c, const dp_model_options *o, dp_error *err) {
    dp_config actual = *c; /* It shares the texts, and changes none. */
    write_all(&actual, o);
    dp_status status = DP_OK;
    for (const dp_key *key = dp_keys; status == DP_OK && key < dp_keys + dp_key_count; key++) {
        char *typed = dp_key_render(key, c, false), *found = dp_key_render(key, &actual, false);
        if (key->type != DP_KEY_OPTIONS && !dp_key_is_default(key, c) && strcmp(typed, found) != 0)
            status = dp_config_refuse(
                c, key->name, err, "it is %s, but %s has %s; remove it, or override it with null",
                typed, c->model.from, found);
        free(typed);
        free(found);
    }
    json_decref(actual.model.options);
    return status;
}

void dp_model_keys_write(dp_config *c, const dp_model_options *o) {
    json_decref(c->model.options);
    write_all(c, o);
    c->model.settled = *o;
    if (o->family != DP_FAMILY_GPT2)
        return;
    /* As in checkpoints from before these keys, which must still match. */
    c->model.kv_heads = c->model.head_size = DP_UNSET;
    c->model.ffn_width = o->ffn_width == 4 * o->width ? DP_UNSET : o->ffn_width;
    c->model.tie_embeddings = o->separate_head ? false : DP_UNSET;
}
