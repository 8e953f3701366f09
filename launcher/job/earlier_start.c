#include "launcher/job/earlier_start.h"

#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/secrets.h"
#include "launcher/config/keys.h"
#include "launcher/config/load.h"
#include "trainer/checkpoint/folder.h"
#include "trainer/checkpoint/format/migrate.h"
#include "trainer/checkpoint/mirror/mirror.h"

static size_t length_without_slashes(const char *path) {
    size_t length = strlen(path);
    while (length > 0 && path[length - 1] == '/')
        length--;
    return length;
}

bool dp_is_same_name(const char *typed, const char *stored) {
    if (!typed || !stored)
        return typed == stored;
    while (dp_starts_with(typed, "./"))
        typed += 2;
    size_t length = length_without_slashes(typed), whole = length_without_slashes(stored);
    if (length > whole || strncmp(typed, stored + whole - length, length) != 0)
        return false;
    return length == whole || (stored[0] == '/' && stored[whole - length - 1] == '/');
}

typedef struct {
    bool resumes, is_known, filter;
    int holdout, class_case;
    char encoding[128]; /* Empty if the config's stays. */
} settings;

/* A state that cannot be read is reported when the checkpoint is judged. */
static void read_state(const char *checkpoint, dp_state *state) {
    dp_error ignored;
    if (dp_verify_state(&(dp_verifier){0}, checkpoint, state, &ignored) != DP_OK)
        dp_state_free(state);
}

static void search_folder(const char *run_dir, dp_state *state) {
    dp_step_list list;
    dp_error ignored;
    dp_checkpoints_list(run_dir, &list, &ignored);
    for (int i = 0; !state->config && i < list.count; i++) {
        char *checkpoint = dp_checkpoint_path(run_dir, list.steps[i]);
        read_state(checkpoint, state);
        free(checkpoint);
    }
    free(list.steps);
}

static dp_status search_mirror(const char *destination, dp_group *group, dp_state *state,
                               dp_error *err) {
    dp_mirror *mirror = NULL;
    const dp_mirror_entry *entries = NULL;
    dp_status status = dp_mirror_open(destination, group, &mirror, err);
    int count = status == DP_OK ? dp_mirror_entries(mirror, &entries) : 0;
    for (int i = 0; status == DP_OK && !state->config && i < count; i++) {
        dp_text text = {0};
        status = dp_mirror_fetch_file(mirror, &entries[i], "state.json", &text, err);
        if (status == DP_OK && text.length > 0 && dp_state_parse(text.data, state, err) != DP_OK)
            dp_state_free(state);
        free(text.data);
    }
    dp_mirror_close(mirror);
    return status;
}

static bool names_same_files(const dp_strings *typed, const dp_strings *stored) {
    bool same = typed->count == stored->count;
    for (int i = 0; same && i < typed->count; i++)
        same = dp_is_same_name(typed->items[i], stored->items[i]);
    return same;
}

static bool is_left_open(const dp_config *c, const char *name) {
    const dp_key *key = dp_key_find(name);
    return !c->origins[key - dp_keys] && dp_key_applies(key, c);
}

static void take_settings(const dp_config *c, const dp_config *stored, const dp_state *state,
                          const dp_data_options *data, dp_ticker ticker, settings *s) {
    if (s->holdout == DP_HOLDOUT_AUTO && c->data.validation_fraction > 0)
        s->holdout = stored->data.holdout;
    if (s->class_case == DP_CASE_AUTO && c->data.label_column)
        s->class_case = stored->data.class_case;
    if (is_left_open(c, "data.filter"))
        s->filter = stored->data.filter;
    /* Without the training files, this is an evaluation, whose files may be any. */
    bool has_own_files =
        c->data.train.count > 0 || names_same_files(&c->data.validation, &stored->data.validation);
    s->is_known = s->resumes && has_own_files;
    if (!has_own_files || !is_left_open(c, "data.encoding"))
        return;
    const char *encoding = stored->data.encoding;
    dp_migrate_encoding(state, data, ticker, &encoding);
    snprintf(s->encoding, sizeof s->encoding, "%s", encoding);
}

static dp_status recall(const dp_config *c, const dp_data_options *data, bool asks_mirror,
                        dp_group *group, dp_state *own, settings *s, dp_error *err) {
    search_folder(c->run.dir, own);
    if (!own->config && c->checkpoint.mirror && !data->only_look && asks_mirror)
        DP_TRY(search_mirror(c->checkpoint.mirror, group, own, err));
    s->resumes = own->config != NULL;
    dp_state parent = {0};
    if (!s->resumes && c->checkpoint.init_from)
        search_folder(c->checkpoint.init_from, &parent);
    if (!s->resumes && c->checkpoint.init_from && !parent.config)
        read_state(c->checkpoint.init_from, &parent);
    const dp_state *state = s->resumes ? own : &parent;
    dp_config stored = {0};
    if (state->config &&
        dp_config_parse_partial(&stored, "its config", state->config, err) == DP_OK &&
        (s->resumes || names_same_files(&c->data.train, &stored.data.train)))
        take_settings(c, &stored, state, data, dp_group_ticker(group), s);
    dp_config_free(&stored);
    dp_state_free(&parent);
    return DP_OK;
}

dp_status dp_recall_data_settings(dp_config *c, const dp_data_options *data, bool asks_mirror,
                                  dp_group *group, dp_state *own, bool *is_known, dp_error *err) {
    settings s = {
        .filter = c->data.filter, .holdout = c->data.holdout, .class_case = c->data.class_case};
    DP_TRY(dp_group_agree(
        group, group->rank == 0 ? recall(c, data, asks_mirror, group, own, &s, err) : DP_OK, err));
    DP_TRY(dp_group_broadcast(group, 0, &s, sizeof s, err));
    *is_known = s.is_known;
    c->data.filter = s.filter;
    c->data.holdout = s.holdout;
    c->data.class_case = s.class_case;
    if (s.encoding[0]) {
        free(c->data.encoding);
        c->data.encoding = dp_copy(s.encoding);
    }
    return DP_OK;
}

/* As a shell must get it. */
static void add_word(dp_text *command, const char *word) {
    const char *quote = strpbrk(word, " \t'\"\\$`*?[]{}()<>|&;#!") ? "'" : "";
    dp_text_add(command, " %s", quote);
    for (; *word; word++) {
        if (*word == '\'')
            dp_text_add(command, "'\\''");
        else
            dp_text_add_bytes(command, word, 1);
    }
    dp_text_add(command, "%s", quote);
}

/* A branch has places of its own, and a variable's value may be a secret. */
static bool is_repeated_in_a_branch(const char *override) {
    static const char *const others[] = {
        "run.dir=", "checkpoint.init_from=", "checkpoint.mirror=", "checkpoint.resume=", "env"};
    for (int i = 0; i < DP_COUNT(others); i++) {
        if (dp_starts_with(override, others[i]))
            return false;
    }
    return true;
}

/* The caller frees it. */
static char *branch_command(const dp_config *c, const char *parent) {
    int length = (int)strlen(c->run.dir);
    length -= length > 1 && c->run.dir[length - 1] == '/';
    dp_strings words = {0};
    dp_strings_add(&words, dp_copy(c->name));
    dp_strings_add(&words, dp_format("run.dir=%.*s-2", length, c->run.dir));
    dp_strings_add(&words, dp_format("checkpoint.init_from=%s", parent));
    if (c->checkpoint.mirror)
        dp_strings_add(&words, dp_copy("checkpoint.mirror=ANOTHER"));
    for (int i = 0; i < c->overrides.count; i++) {
        if (is_repeated_in_a_branch(c->overrides.items[i]))
            dp_strings_add(&words, dp_without_secrets(c->overrides.items[i]));
    }
    dp_text command = {0};
    dp_text_add(&command, "dptrain");
    for (int i = 0; i < words.count; i++)
        add_word(&command, words.items[i]);
    dp_strings_free(&words);
    return command.data;
}

bool dp_explain_older_reading(const dp_config *c, const dp_state *state, const dp_split *split,
                              dp_error *err) {
    const char *doubt = dp_migration_doubt(state, split);
    if (!doubt)
        return false;
    char *checkpoint = dp_checkpoint_path(c->run.dir, state->place.step);
    bool is_here = !c->checkpoint.mirror || dp_path_exists(checkpoint);
    char *command = branch_command(c, is_here ? c->run.dir : "FOLDER");
    dp_error_set(err,
                 "%s. An older dptrain began this run, and %s. The checkpoint is whole; to train "
                 "on from its weights%s, %srun: %s",
                 err->message, doubt, split ? "" : " once the data is corrected",
                 is_here ? "" : "copy it from the mirror's checkpoints/ to a FOLDER, and ",
                 command);
    free(command);
    free(checkpoint);
    return true;
}
