#include "trainer/checkpoint/kept_files.h"

#include <stdlib.h>
#include <string.h>

#include "trainer/checkpoint/folder.h"
#include "trainer/checkpoint/mirror/mirror.h"

static bool are_whole(const dp_model_files *files, const dp_state *state) {
    return state->model_files.bytes > 0 &&
           dp_digests_equal(dp_model_files_digest(files), state->model_files);
}

static void forget(dp_model_files *files, dp_state *state) {
    dp_model_files_free(files);
    dp_state_free(state);
}

/* Whoever opens a damaged or a newer checkpoint later says what is wrong with it. */
static dp_status try_checkpoint(const char *checkpoint, dp_model_files *files, dp_state *state,
                                dp_error *err) {
    dp_verifier verifier = {0};
    dp_status status = dp_verify_state(&verifier, checkpoint, state, err);
    if (status == DP_OK && state->model_files.bytes)
        status = dp_verify_model_files(&verifier, checkpoint, state, files, err);
    if (status != DP_OK || !state->model_files.bytes)
        forget(files, state);
    if (status != DP_FAULT || verifier.found_damage)
        return DP_OK;
    dp_error_prefix(err, "%s", checkpoint);
    return status;
}

static dp_status search_run_folder(const char *run_dir, dp_model_files *files, dp_state *state,
                                   dp_error *err) {
    dp_step_list list;
    dp_status status = dp_checkpoints_list(run_dir, &list, err);
    for (int i = 0; status == DP_OK && !state->config && i < list.count; i++) {
        char *checkpoint = dp_checkpoint_path(run_dir, list.steps[i]);
        status = try_checkpoint(checkpoint, files, state, err);
        free(checkpoint);
    }
    free(list.steps);
    return status;
}

static dp_status try_entry(dp_mirror *mirror, const dp_mirror_entry *entry, dp_model_files *files,
                           dp_state *state, dp_error *err) {
    dp_text text = {0};
    dp_status status = dp_mirror_fetch_file(mirror, entry, "state.json", &text, err);
    bool has_files = status == DP_OK && text.length > 0 &&
                     dp_state_parse(text.data, state, err) == DP_OK && state->model_files.bytes > 0;
    for (dp_model_file i = 0; has_files && status == DP_OK && i < DP_MODEL_FILES; i++) {
        text.length = 0;
        status = dp_mirror_fetch_file(mirror, entry, dp_model_file_name(i), &text, err);
        dp_model_files_set(files, i, text.length > 0 ? text.data : NULL);
    }
    free(text.data);
    if (!are_whole(files, state))
        forget(files, state);
    return status;
}

static dp_status search_mirror(dp_group *group, const char *destination, dp_model_files *files,
                               dp_state *state, dp_error *err) {
    dp_mirror *mirror = NULL;
    const dp_mirror_entry *entries = NULL;
    dp_status status = dp_mirror_open(destination, group, &mirror, err);
    int count = dp_mirror_entries(mirror, &entries);
    for (int i = 0; status == DP_OK && !state->config && i < count; i++)
        status = try_entry(mirror, &entries[i], files, state, err);
    dp_mirror_close(mirror);
    return status;
}

dp_status dp_kept_files_find(dp_group *group, dp_checkpoint_places places, dp_model_files *files,
                             dp_state *state, dp_error *err) {
    DP_TRY(search_run_folder(places.run_dir, files, state, err));
    if (!state->config && places.mirror)
        DP_TRY(search_mirror(group, places.mirror, files, state, err));
    if (!state->config && places.init_from)
        DP_TRY(search_run_folder(places.init_from, files, state, err));
    if (!state->config && places.init_from)
        DP_TRY(try_checkpoint(places.init_from, files, state, err));
    return DP_OK;
}
