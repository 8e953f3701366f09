#include "trainer/pretrained/weights.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "trainer/formats/json_limit.h"
#include "trainer/pretrained/weight_files.h"

static const char head_name[] = "lm_head.weight";
/* This limits the sum over all shards, which stay open together. */
enum { MOST_VALUES = 4 * DP_MOST_HEADER_VALUES };
enum { TOKEN_TABLE }; /* Every family's first tensor. */

typedef struct dp_weight_place {
    const dp_safetensors *file;
    dp_tensor_info tensor; /* Its name is the one in that file, and is borrowed. */
} place;

static dp_status read_place(const place *p, int64_t first, int64_t count, float *out,
                            dp_error *err) {
    return dp_safetensors_read(p->file, p->tensor.name, p->tensor.shape, first, count, out, err);
}

static dp_status open_files(dp_weights *w, const char *folder, dp_error *err) {
    dp_strings names = {0};
    dp_status status = dp_weight_files_list(folder, &names, err);
    w->files = DP_NEW_ARRAY(dp_safetensors, names.count + 1);
    for (int64_t values = 0; status == DP_OK && w->file_count < names.count; w->file_count++) {
        char *path = dp_format("%s/%s", folder, names.items[w->file_count]);
        status = dp_safetensors_open(&w->files[w->file_count], path, err);
        values += w->files[w->file_count].header_values;
        if (status == DP_OK)
            status = dp_json_check_count("the headers in ", folder, values, MOST_VALUES, err);
        free(path);
    }
    dp_strings_free(&names);
    return status;
}

/* Maps each stored name to the number of its file. */
static dp_status list_stored(const dp_weights *w, json_t *unclaimed, dp_error *err) {
    for (int i = 0; i < w->file_count; i++) {
        const char *name = NULL;
        json_t *entry = NULL;
        json_object_foreach (w->files[i].header, name, entry) {
            if (json_object_get(unclaimed, name))
                return dp_fail(err, DP_BAD_INPUT, "%s: another shard has %.200s too",
                               w->files[i].path, name);
            json_object_set_new(unclaimed, name, json_integer(i));
        }
    }
    return DP_OK;
}

static bool claim(const dp_weights *w, json_t *unclaimed, const char *name, place *p) {
    const json_t *file = json_object_get(unclaimed, name);
    if (!file)
        return false;
    p->file = &w->files[json_integer_value(file)];
    p->tensor.name = (char *)name;
    json_object_del(unclaimed, name);
    return true;
}

static bool is_tied(const dp_graph *graph) {
    return strcmp(graph->tensors[graph->tensor_count - 1].name, head_name) != 0;
}

/* A model that was saved without its head lacks the prefix, "transformer." or "model.". Of two tied
 * tensors, either may be the one that was stored. */
static dp_status find_tensor(dp_weights *w, json_t *unclaimed, int index, const char *folder,
                             dp_error *err) {
    place *p = &w->places[index];
    p->tensor = w->graph->tensors[index];
    const char *name = p->tensor.name;
    if (claim(w, unclaimed, name, p) || claim(w, unclaimed, strchr(name, '.') + 1, p) ||
        (index == TOKEN_TABLE && is_tied(w->graph) && claim(w, unclaimed, head_name, p)))
        return read_place(p, 0, 0, NULL, err);
    return dp_fail(err, DP_BAD_INPUT, "%s: the weights lack %s, which config.json calls for",
                   folder, name);
}

/* Transformers 4 would drop a head that differs, and 5 would untie it. */
static dp_status check_tied_copy(const place *table, const place *head, dp_error *err) {
    enum { PIECE = 1 << 16 };
    uint32_t *bits = DP_NEW_ARRAY(uint32_t, 2 * PIECE);
    dp_status status = DP_OK;
    for (int64_t at = 0; status == DP_OK && at < dp_shape_size(table->tensor.shape); at += PIECE) {
        int64_t count = dp_min(PIECE, dp_shape_size(table->tensor.shape) - at);
        status = read_place(table, at, count, (void *)bits, err);
        if (status == DP_OK)
            status = read_place(head, at, count, (void *)(bits + PIECE), err);
        if (status == DP_OK && memcmp(bits, bits + PIECE, (size_t)count * sizeof *bits) != 0)
            status = dp_fail(err, DP_BAD_INPUT,
                             "%s: %s differs from %s, but config.json ties them; set "
                             "tie_word_embeddings to false there",
                             head->file->path, head_name, table->tensor.name);
    }
    free(bits);
    return status;
}

/* Masks and frequencies, which older releases of Transformers stored. */
static bool is_buffer(const char *name) {
    static const char *const endings[] = {".attn.bias", ".attn.masked_bias", "rotary_emb.inv_freq"};
    for (int i = 0; i < DP_COUNT(endings); i++) {
        const char *found = strstr(name, endings[i]);
        if (found && strcmp(found, endings[i]) == 0)
            return true;
    }
    return false;
}

static dp_status check_unclaimed(const dp_weights *w, json_t *unclaimed, dp_error *err) {
    place head = w->places[TOKEN_TABLE];
    if (claim(w, unclaimed, head_name, &head))
        DP_TRY(check_tied_copy(&w->places[TOKEN_TABLE], &head, err));
    const char *name = NULL;
    json_t *file = NULL;
    json_object_foreach (unclaimed, name, file) {
        if (!is_buffer(name))
            return dp_fail(err, DP_BAD_INPUT,
                           "%s: %.200s has no place in the model that config.json describes",
                           w->files[json_integer_value(file)].path, name);
    }
    return DP_OK;
}

dp_status dp_weights_open(dp_weights *w, const char *folder, const dp_graph *graph, dp_error *err) {
    *w = (dp_weights){graph, .places = DP_NEW_ARRAY(place, graph->tensor_count)};
    for (int i = 0; i < graph->tensor_count; i++)
        DP_APPEND(w->tensors.items, w->tensors.count,
                  (dp_named_tensor){dp_copy(graph->tensors[i].name), graph->tensors[i].shape});
    DP_TRY(open_files(w, folder, err));
    json_t *unclaimed = json_object();
    dp_status status = list_stored(w, unclaimed, err);
    for (int i = 0; status == DP_OK && i < graph->tensor_count; i++)
        status = find_tensor(w, unclaimed, i, folder, err);
    if (status == DP_OK)
        status = check_unclaimed(w, unclaimed, err);
    json_decref(unclaimed);
    return status;
}

void dp_weights_close(dp_weights *w) {
    for (int i = 0; i < w->file_count; i++)
        dp_safetensors_close(&w->files[i]);
    free(w->files);
    free(w->places);
    dp_tensor_list_free(&w->tensors);
    *w = (dp_weights){0};
}

static dp_status read_tensor(const void *weights, int tensor, int64_t first, int64_t count,
                             float *out, dp_error *err) {
    return read_place(&((const dp_weights *)weights)->places[tensor], first, count, out, err);
}

dp_tensor_source dp_weights_source(const dp_weights *weights) {
    return (dp_tensor_source){&weights->tensors, read_tensor, weights};
}
