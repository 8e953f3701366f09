#include "trainer/checkpoint/export.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/files.h"
#include "trainer/models/portable.h"
#include "trainer/pretrained/weight_files.h"

static const char marker_name[] = "dptrain.json";

static dp_status write_marker(const char *folder, const dp_export *e, dp_digest weights,
                              dp_error *err) {
    json_t *names = json_array();
    for (dp_model_file i = 0; i < DP_MODEL_FILES; i++) {
        if (e->files->texts[i])
            json_array_append_new(names, json_string(dp_model_file_name(i)));
    }
    json_t *marker =
        json_pack("{s:s, s:I, s:o, s:{s:I, s:o}}", "run_id", e->run_id, "step", (json_int_t)e->step,
                  "files", names, "weights", "bytes", (json_int_t)weights.bytes, "xxh3",
                  json_sprintf("%016" PRIx64, weights.hash));
    char *path = dp_format("%s/%s", folder, marker_name);
    char *body = json_dumps(marker, JSON_INDENT(2)), *text = dp_format("%s\n", body);
    dp_status status = dp_file_replace(path, text, err); /* This flushes the folder too. */
    free(text);
    free(body);
    free(path);
    json_decref(marker);
    return status;
}

static dp_status write_folder(const char *folder, const dp_export *e, dp_ticker ticker,
                              dp_error *err) {
    DP_TRY(dp_folder_create(folder, err));
    char *path = dp_format("%s/" DP_WEIGHTS_FILE, folder);
    dp_digest weights;
    dp_status status = dp_safetensors_write(path, e->weights, ticker, &weights, err);
    free(path);
    DP_TRY(status);
    DP_TRY(dp_model_files_write(e->files, folder, err));
    return write_marker(folder, e, weights, err);
}

static dp_status move_if_there(const char *from_folder, const char *to_folder, const char *name,
                               dp_error *err) {
    char *from = dp_format("%s/%s", from_folder, name), *to = dp_format("%s/%s", to_folder, name);
    dp_status status = dp_path_exists(from) ? dp_path_commit(from, to, err) : DP_OK;
    free(from);
    free(to);
    return status;
}

/* An earlier model's folder may hold the user's files by now, so only ours are replaced. The marker
 * goes last: until then the folder does not count as this step's. */
static dp_status publish(const char *aside, const char *folder, dp_error *err) {
    if (!dp_path_exists(folder))
        return dp_path_commit(aside, folder, err);
    DP_TRY(move_if_there(aside, folder, DP_WEIGHTS_FILE, err));
    for (dp_model_file i = 0; i < DP_MODEL_FILES; i++)
        DP_TRY(move_if_there(aside, folder, dp_model_file_name(i), err));
    return move_if_there(aside, folder, marker_name, err);
}

dp_status dp_export_model(const char *run_dir, const dp_export *export, dp_ticker ticker,
                          dp_error *err) {
    char *aside = dp_format("%s/model.partial", run_dir), *folder = dp_format("%s/model", run_dir);
    dp_model_files files = dp_model_files_for_export(export->files);
    dp_export portable = *export;
    portable.files = &files;
    dp_status status = write_folder(aside, &portable, ticker, err);
    dp_model_files_free(&files);
    if (status == DP_OK)
        status = publish(aside, folder, err);
    dp_path_remove(aside);
    free(aside);
    free(folder);
    return status == DP_OK ? DP_OK : DP_FAULT;
}

static bool names_run(const json_t *marker, const char *run_id) {
    const char *id = json_string_value(json_object_get(marker, "run_id"));
    return id && strcmp(id, run_id) == 0;
}

/* A file that is not JSON is damage. The caller releases *out. */
static dp_status read_json(dp_verifier *v, const char *folder, const char *name, json_t **out,
                           dp_error *err) {
    dp_text text = {0};
    dp_status status = dp_verifier_read(v, folder, name, &text, err);
    /* Tokenizers' files have NUL characters, and numbers beyond 64 bits. */
    *out = status == DP_OK
               ? json_loadb(text.data, text.length, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL)
               : NULL;
    free(text.data);
    DP_TRY(status);
    return *out ? DP_OK : dp_verifier_damaged(v, dp_fail(err, DP_FAULT, "%s is not JSON", name));
}

bool dp_export_belongs_to(const char *run_dir, const char *run_id) {
    char *folder = dp_format("%s/model", run_dir);
    json_t *marker = NULL;
    dp_error ignored;
    read_json(&(dp_verifier){0}, folder, marker_name, &marker, &ignored);
    bool belongs = names_run(marker, run_id);
    json_decref(marker);
    free(folder);
    return belongs;
}

static int64_t count_in(const json_t *object, const char *field) {
    return (int64_t)json_number_value(json_object_get(object, field));
}

/* People edit these files on purpose, so only one that nothing could load counts as damaged. */
static dp_status verify_small_file(dp_verifier *v, const char *folder, const char *name,
                                   dp_error *err) {
    const char *extension = strrchr(name, '.');
    json_t *json = NULL;
    dp_text text = {0};
    dp_status status = extension && strcmp(extension, ".json") == 0
                           ? read_json(v, folder, name, &json, err)
                           : dp_verifier_read(v, folder, name, &text, err);
    if (status == DP_OK && !json && text.length == 0)
        status = dp_verifier_damaged(v, dp_fail(err, DP_FAULT, "%s is empty", name));
    json_decref(json);
    free(text.data);
    return status;
}

/* A marker need not have the weights' digest, since they are the same bytes as in their step's
 * checkpoint. */
static dp_status verify_weights(dp_verifier *v, const char *folder, const json_t *marker,
                                const dp_state *state, dp_error *err) {
    const json_t *weights = json_object_get(marker, "weights");
    const char *hash = json_string_value(json_object_get(weights, "xxh3"));
    if (!hash && count_in(marker, "step") != state->place.step &&
        dp_folder_has(folder, DP_WEIGHTS_FILE))
        return DP_OK;
    dp_digest digest = hash ? (dp_digest){count_in(weights, "bytes"), strtoull(hash, NULL, 16)}
                            : dp_state_file(state, dp_first_file_names[DP_CONTENT_WEIGHTS])->digest;
    return dp_verify_file(v, folder, DP_WEIGHTS_FILE, digest, err);
}

static dp_status verify_files(dp_verifier *v, const char *folder, const json_t *marker,
                              const dp_state *state, dp_error *err) {
    const json_t *names = json_object_get(marker, "files");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        DP_TRY(verify_small_file(v, folder, name ? name : "", err));
    }
    return verify_weights(v, folder, marker, state, err);
}

dp_status dp_export_verify(dp_verifier *v, const char *folder, const dp_state *state,
                           int64_t lowest_step, int64_t *step, dp_error *err) {
    json_t *marker = NULL;
    dp_status status = read_json(v, folder, marker_name, &marker, err);
    bool counts = names_run(marker, state->run_id) && count_in(marker, "step") >= lowest_step;
    if (v->found_damage && !dp_folder_has(folder, marker_name))
        status = dp_verifier_damaged(v, DP_OK);
    if (counts)
        status = verify_files(v, folder, marker, state, err);
    *step = counts && status == DP_OK ? count_in(marker, "step") : -1;
    json_decref(marker);
    return status;
}

static bool is_empty_folder(const char *path) {
    DIR *folder = opendir(path);
    bool is_empty = folder != NULL;
    for (const struct dirent *entry = NULL; is_empty && (entry = readdir(folder));)
        is_empty = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
    if (folder)
        closedir(folder);
    return is_empty;
}

/* Names the temporary folder. It lies inside `folder` if that exists, since that may be a mount
 * point or the current folder. */
static char *aside_for(const char *folder) {
    int length = (int)strlen(folder);
    while (length > 1 && folder[length - 1] == '/')
        length--;
    return dp_format("%.*s%s.%d.partial", length, folder, dp_path_exists(folder) ? "/export" : "",
                     (int)getpid());
}

dp_status dp_export_copy(const char *folder, const dp_model_files *files, dp_tensor_source weights,
                         dp_dtype dtype, dp_ticker ticker, dp_error *err) {
    if (dp_path_exists(folder) && !is_empty_folder(folder))
        return dp_fail(err, DP_BAD_INPUT, "%s exists already; name a new or empty folder", folder);
    char *aside = aside_for(folder);
    char *path = dp_format("%s/" DP_WEIGHTS_FILE, aside);
    dp_status status = dp_folder_create(aside, err);
    if (status == DP_OK)
        status = dp_safetensors_convert(path, weights, dtype, ticker, err);
    if (status == DP_OK)
        status = dp_model_files_write(files, aside, err);
    if (status == DP_OK)
        status = publish(aside, folder, err);
    dp_path_remove(aside);
    free(aside);
    free(path);
    return status;
}
