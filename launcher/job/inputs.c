/* The model half of inputs.h. Rank 0 reads the model's and the tokenizer's files, and tells the
 * others. */
#include "launcher/job/inputs.h"

#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "common/units.h"
#include "launcher/config/keys.h"
#include "launcher/config/load.h"
#include "launcher/job/earlier_start.h"
#include "launcher/job/model_keys.h"
#include "launcher/job/resume_rules.h"
#include "trainer/checkpoint/kept_files.h"
#include "trainer/models/plugin.h"
#include "trainer/tokenizer/chat.h"

static const int64_t longest_default_sequence = 2048;

static bool tokenizer_is(const dp_config *c, const char *word) {
    return strcmp(c->data.tokenizer, word) == 0;
}

static bool names_a_tokenizer(const dp_config *c) {
    return !tokenizer_is(c, "auto") && !tokenizer_is(c, "bytes") && !tokenizer_is(c, "none");
}

/* The name stays as the first start stored it, even if that folder has gone. */
static bool adopt_name(char **typed, const char *stored) {
    if (!dp_is_same_name(*typed, stored))
        return false;
    free(*typed);
    *typed = stored ? dp_copy(stored) : NULL;
    return true;
}

/* Otherwise the difference is reported when the checkpoint is judged. */
static bool reads_data_alike(const dp_config *c, const dp_config *stored) {
    const dp_key *ignored = dp_key_find("data.ignore_columns");
    char *mine = dp_key_render(ignored, c, false), *theirs = dp_key_render(ignored, stored, false);
    bool is_alike = strcmp(mine, theirs) == 0 &&
                    dp_config_has_rows(c) == dp_config_has_rows(stored) &&
                    (c->data.task == DP_TASK_TEXT || c->data.task == stored->data.task);
    free(mine);
    free(theirs);
    return is_alike && dp_is_same_name(c->data.tokenizer, stored->data.tokenizer);
}

/* Leaves `files` empty unless a checkpoint has those of the same model and tokenizer. */
static dp_status find_kept_files(const dp_inputs *in, dp_group *group, dp_config *c,
                                 dp_model_files *files, dp_error *err) {
    dp_checkpoint_places places = {c->run.dir, in->only_look ? NULL : c->checkpoint.mirror,
                                   c->checkpoint.init_from};
    dp_state state = {0};
    dp_config stored = {0};
    dp_status status = dp_kept_files_find(group, places, files, &state, err);
    bool are_ours = state.config &&
                    dp_config_parse_partial(&stored, "its config", state.config, err) == DP_OK &&
                    adopt_name(&c->model.from, stored.model.from) &&
                    (c->model.from || c->model.family == stored.model.family) &&
                    reads_data_alike(c, &stored);
    if (!are_ours)
        dp_model_files_free(files);
    dp_config_free(&stored);
    dp_state_free(&state);
    return status;
}

static dp_status blame(dp_status status, const char *key, const char *value, dp_error *err) {
    if (status == DP_FAULT || status == DP_BAD_INPUT)
        dp_error_prefix(err, strstr(err->message, value) ? "%s" : "%s: %s", key, value);
    return status;
}

static dp_status open_named_tokenizer(dp_inputs *in, dp_group *group, const char *name,
                                      dp_error *err) {
    if (!dp_source_is_on_hub(name))
        return dp_tokenizer_open(name, &in->tokenizer, err);
    dp_source source;
    dp_status status = dp_source_open(&source, name, dp_group_ticker(group), err);
    if (status == DP_OK)
        status = dp_tokenizer_open(source.folder, &in->tokenizer, err);
    dp_source_close(&source);
    return status;
}

/* A model that has learnt a real vocabulary makes no sense of bytes. */
static bool needs_its_tokenizer(const dp_inputs *in, const dp_config *c, bool is_kept) {
    const int64_t most_for_bytes = 256;
    dp_model_options options = {0};
    dp_error ignored;
    return c->model.from && !c->model.random_weights && !is_kept && !in->only_look &&
           dp_model_files_options(&in->pretrained.files, &options, &ignored) == DP_OK &&
           options.vocab_size > most_for_bytes;
}

static dp_status open_own_tokenizer(dp_inputs *in, const dp_config *c, bool is_kept,
                                    dp_error *err) {
    const dp_model_files *files = &in->pretrained.files;
    dp_status status = dp_model_files_tokenizer(files, &in->tokenizer, err);
    if (in->tokenizer || dp_config_names_token_files(c))
        return DP_OK; /* Token files need none, so one that cannot be read is only passed on. */
    DP_TRY(status);
    if (files->texts[DP_FILE_TOKENIZER + DP_TOKENIZER_CONFIG])
        return dp_fail(err, DP_BAD_INPUT,
                       "its tokenizer has no tokenizer.json; set data.tokenizer, or train on "
                       "token files");
    if (needs_its_tokenizer(in, c, is_kept))
        return dp_fail(err, DP_BAD_INPUT,
                       "it has no tokenizer.json; set data.tokenizer to the one that it was "
                       "trained with, or to bytes");
    if (c->model.from)
        dp_log_warning("%s has no tokenizer.json, so each byte is a token; set data.tokenizer to "
                       "the one that it was trained with",
                       c->model.from);
    in->tokenizer = dp_tokenizer_bytes();
    return DP_OK;
}

static dp_status open_tokenizer(dp_inputs *in, dp_group *group, const dp_config *c, bool is_kept,
                                dp_error *err) {
    if (tokenizer_is(c, "bytes"))
        in->tokenizer = dp_tokenizer_bytes();
    if (tokenizer_is(c, "bytes") || tokenizer_is(c, "none"))
        return DP_OK;
    if (names_a_tokenizer(c) && !is_kept)
        return blame(open_named_tokenizer(in, group, c->data.tokenizer, err), "data.tokenizer",
                     c->data.tokenizer, err);
    dp_status status = open_own_tokenizer(in, c, is_kept, err);
    return c->model.from ? blame(status, "model.from", c->model.from, err) : status;
}

/* Over those that it was trained with, if any. The fingerprint guards the graph. */
static dp_status add_plugin_options(const dp_config *c, dp_model_options *options, dp_error *err) {
    json_t *all = json_loads(options->plugin_options[0] ? options->plugin_options : "{}", 0, NULL);
    json_object_update(all, c->model.options);
    bool fits = dp_model_set_plugin_options(options, all);
    json_decref(all);
    return fits ? DP_OK
                : dp_config_refuse(c, "model.options", err,
                                   "they are longer than the limit of %d bytes",
                                   DP_PLUGIN_OPTIONS_BYTES);
}

static dp_status read_pretrained(dp_inputs *in, dp_group *group, const dp_config *c, bool is_kept,
                                 dp_model_options *options, dp_error *err) {
    in->pretrained.name = c->model.from;
    dp_status status =
        is_kept ? DP_OK
                : dp_pretrained_open(&in->pretrained, c->model.from, dp_group_ticker(group), err);
    if (status == DP_OK)
        status = dp_model_files_options(&in->pretrained.files, options, err);
    DP_TRY(blame(status, "model.from", c->model.from, err));
    options->dropout = c->model.dropout;
    DP_TRY(dp_config_check_kind(c, options->family, err));
    if ((options->task != DP_TASK_TEXT) != dp_config_has_rows(c))
        return dp_config_refuse(
            c, "model.from", err, "it is a model of %s",
            dp_config_has_rows(c) ? "text, and the data has labels"
                                  : "tables or arrays; set data.label_column or data.train_labels");
    if (c->data.task != DP_TASK_TEXT && c->data.task != (int)options->task)
        return dp_config_refuse(c, "data.task", err, "%s was trained to %s", c->model.from,
                                dp_task_name(options->task));
    DP_TRY(add_plugin_options(c, options, err));
    DP_TRY(dp_model_keys_compare(c, options, err));
    if (c->data.sequence_length > options->context)
        return dp_config_refuse(c, "data.sequence_length", err,
                                "%s is longer than the context of %s, %s",
                                dp_count_label(c->data.sequence_length).text, c->model.from,
                                dp_count_label(options->context).text);
    return DP_OK;
}

static dp_status settle_vocabulary(const dp_inputs *in, const dp_config *c,
                                   dp_model_options *options, dp_error *err) {
    int64_t needed = in->tokenizer ? dp_tokenizer_size(in->tokenizer) : 0;
    int64_t typed = c->model.vocab_size;
    if (!c->model.from)
        *options = dp_model_keys_read(c, typed == DP_UNSET ? needed : typed);
    if (options->vocab_size == 0)
        return dp_config_refuse(c, "model.vocab_size", err,
                                "token files do not say how many tokens there are; set it, or set "
                                "data.tokenizer to the tokenizer that made them");
    if (options->vocab_size >= needed)
        return DP_OK;
    return dp_config_refuse(c, c->model.from ? "data.tokenizer" : "model.vocab_size", err,
                            "the model's vocabulary of %s is less than the tokenizer's %s tokens",
                            dp_count_label(options->vocab_size).text, dp_count_label(needed).text);
}

/* What the keys do not say of a model that has been trained. */
static dp_status take_from_kept_files(const dp_inputs *in, dp_model_options *options,
                                      dp_error *err) {
    dp_model_options kept;
    DP_TRY(dp_model_files_options(&in->pretrained.files, &kept, err));
    options->task = kept.task;
    options->inputs = kept.inputs;
    options->outputs = kept.outputs;
    options->fingerprint = kept.fingerprint;
    return DP_OK;
}

static dp_status settle_on_first_rank(dp_inputs *in, dp_group *group, dp_config *c,
                                      dp_model_options *options, dp_error *err) {
    bool is_own = !c->model.from && !dp_is_transformer((dp_family)c->model.family);
    if (c->model.from || names_a_tokenizer(c) || is_own)
        DP_TRY(find_kept_files(in, group, c, &in->pretrained.files, err));
    bool is_kept = in->pretrained.files.texts[DP_FILE_CONFIG] != NULL;
    if (c->model.from)
        DP_TRY(read_pretrained(in, group, c, is_kept, options, err));
    if (!dp_config_has_rows(c)) {
        DP_TRY(open_tokenizer(in, group, c, is_kept, err));
        DP_TRY(settle_vocabulary(in, c, options, err));
    } else if (!c->model.from) {
        *options = dp_model_keys_read(c, 0);
    }
    if (is_own)
        DP_TRY(add_plugin_options(c, options, err));
    return is_own && is_kept ? take_from_kept_files(in, options, err) : DP_OK;
}

static dp_status load_plugin(dp_config *c, dp_error *err) {
    if (c->model.family != DP_FAMILY_PLUGIN)
        return DP_OK;
    if (!c->model.library)
        return dp_config_refuse(c, "model.library", err, "missing; %s was made by a plugin",
                                c->model.from);
    dp_error problem;
    if (dp_plugin_load(c->model.library, &c->model.settled, &problem) != DP_OK)
        return dp_config_refuse(c, "model.library", err, "%s", problem.message);
    return DP_OK;
}

/* A trained model goes on with the columns, figures and classes that it has learnt with. */
static dp_status share_schema(dp_inputs *in, dp_group *group, const dp_config *c, dp_error *err) {
    dp_model_files files = {0};
    if (c->model.settled.inputs == 0)
        return DP_OK;
    dp_model_files_set(&files, DP_FILE_CONFIG, in->pretrained.files.texts[DP_FILE_CONFIG]);
    dp_status status = dp_model_files_broadcast(&files, group, err);
    if (status == DP_OK)
        status = dp_model_files_schema(&files, &c->model.settled, &in->dataset.schema, err);
    dp_model_files_free(&files);
    return dp_group_agree(group, status, err);
}

static dp_status share_tokenizer(dp_inputs *in, dp_group *group, dp_error *err) {
    dp_model_files files = {0};
    if (in->tokenizer)
        dp_model_files_set_tokenizer(&files, in->tokenizer);
    dp_status status = dp_model_files_broadcast(&files, group, err);
    if (status == DP_OK && group->rank != 0)
        status = dp_model_files_tokenizer(&files, &in->tokenizer, err);
    dp_model_files_free(&files);
    return dp_group_agree(group, status, err);
}

dp_status dp_inputs_settle_model(dp_inputs *in, dp_group *group, dp_config *c, dp_error *err) {
    dp_model_options options = {0};
    dp_status status = group->rank == 0 ? settle_on_first_rank(in, group, c, &options, err) : DP_OK;
    DP_TRY(dp_group_agree(group, status, err));
    DP_TRY(dp_group_broadcast(group, 0, &options, sizeof options, err));
    options.frozen = c->model.freeze;
    options.label_smoothing = (float)c->train.label_smoothing;
    in->is_trained = options.inputs > 0 || options.fingerprint != 0;
    if (options.task != DP_TASK_TEXT)
        c->data.task = (int)options.task;
    dp_model_keys_write(c, &options);
    DP_TRY(dp_group_agree(group, load_plugin(c, err), err));
    if (dp_config_has_rows(c))
        return share_schema(in, group, c, err);
    in->sequence_is_auto = c->data.sequence_length == DP_UNSET;
    if (in->sequence_is_auto)
        c->data.sequence_length = dp_min(options.context, longest_default_sequence);
    return share_tokenizer(in, group, err);
}

/* A checkpoint's config alone gives back the files of such a model. */
static bool needs_no_files(const dp_inputs *in, const dp_config *c) {
    return dp_is_transformer(c->model.settled.family) && !c->model.from && !names_a_tokenizer(c) &&
           in->tokenizer && !dp_chat_has_template(in->tokenizer);
}

void dp_inputs_offer_model(dp_inputs *in, const dp_config *c, dp_train_options *options) {
    if (dp_config_has_rows(c))
        dp_model_files_describe_rows(&in->pretrained.files, &c->model.settled, &in->dataset.schema);
    else
        dp_model_files_describe(&in->pretrained.files, &c->model.settled, in->tokenizer);
    options->schedule = dp_schedule_of(c);
    options->model_files = &in->pretrained.files;
    options->pretrained = c->model.from && !c->model.random_weights ? &in->pretrained : NULL;
    if (!needs_no_files(in, c))
        options->identity.model_files = dp_model_files_mark(options->model_files);
}

void dp_inputs_close(dp_inputs *inputs) {
    dp_dataset_close(&inputs->dataset);
    dp_tokenizer_free(inputs->tokenizer);
    dp_pretrained_close(&inputs->pretrained);
}
