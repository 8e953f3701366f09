/* The data half of inputs.h. */
#include <string.h>

#include "launcher/job/earlier_start.h"
#include "launcher/job/inputs.h"
#include "trainer/data/files/file_kind.h"

bool dp_config_names_token_files(const dp_config *c) {
    const dp_strings *patterns = &c->data.train;
    return patterns->count > 0 && dp_file_kind_by_name(patterns->items[0]) == DP_HOLDS_TOKENS;
}

static dp_data_options places_of(const dp_inputs *inputs, const dp_config *c) {
    return (dp_data_options){
        .train = c->data.train,
        .validation = c->data.validation,
        .train_labels = c->data.train_labels,
        .validation_labels = c->data.validation_labels,
        .cache_dir = strcmp(c->data.cache_dir, "auto") == 0 ? NULL : c->data.cache_dir,
        .only_look = inputs->only_look,
    };
}

static dp_status read_dataset(dp_inputs *inputs, dp_group *group, const dp_config *c, bool is_known,
                              dp_error *err) {
    dp_error no_chats;
    dp_row_options rows = {
        .label_column = c->data.label_column,
        .task = (dp_task)c->data.task,
        .ignored = c->data.ignore_columns,
        .fills_missing = c->data.missing == DP_MISSING_MEAN,
        .skips_bad_rows = c->data.bad_rows == DP_BAD_ROWS_SKIP,
        .mark = (dp_decimal_mark)c->data.decimal_mark,
        .encoding = c->data.encoding,
        .class_case = (dp_class_case)c->data.class_case,
    };
    dp_data_options options = places_of(inputs, c);
    options.validation_fraction = c->data.validation_fraction;
    options.holdout = (dp_holdout)c->data.holdout;
    options.filters = c->data.filter;
    options.is_known = is_known;
    options.takes_any_bytes = strcmp(c->data.tokenizer, "bytes") == 0;
    options.text_encoding = c->data.encoding;
    options.sequence_length = c->data.sequence_length;
    options.may_shorten = inputs->sequence_is_auto;
    options.vocabulary = c->model.vocab_size;
    options.encoding =
        dp_encoding_of(inputs->tokenizer, (dp_chat_format)c->data.chat_format, &no_chats);
    options.rows = dp_config_has_rows(c) ? &rows : NULL;
    return dp_dataset_open(&inputs->dataset, group, &options, err);
}

/* Plain text without validation has nothing to settle, which spares a look at the mirror. */
static bool is_plain_text_alone(const dp_config *c) {
    bool is_plain =
        !dp_config_has_rows(c) && c->data.validation.count == 0 && c->data.validation_fraction == 0;
    for (int i = 0; is_plain && i < c->data.train.count; i++) {
        const char *pattern = c->data.train.items[i];
        is_plain = dp_file_kind_by_name(pattern) == DP_HOLDS_TEXT && pattern[0] &&
                   pattern[strlen(pattern) - 1] != '*';
    }
    return is_plain;
}

/* The text was refused, or lost a byte order mark, but the mirror may have a run that has begun on
 * it as it is. `so_far` is how reading it went. */
static dp_status ask_mirror_after_all(dp_inputs *inputs, dp_group *group, dp_config *c,
                                      dp_status so_far, dp_state *own, dp_error *err) {
    dp_data_options places = places_of(inputs, c);
    bool matters = so_far == DP_OK ? inputs->dataset.has_marks : inputs->dataset.has_files;
    bool is_known = false;
    DP_TRY(dp_group_broadcast(group, 0, &matters, sizeof matters, err));
    if (!matters)
        return so_far;
    DP_TRY(dp_recall_data_settings(c, &places, true, group, own, &is_known, err));
    if (!is_known)
        return so_far;
    dp_dataset_close(&inputs->dataset);
    return read_dataset(inputs, group, c, true, err);
}

static dp_status open_dataset(dp_inputs *inputs, dp_group *group, dp_config *c, dp_error *err) {
    dp_data_options places = places_of(inputs, c);
    dp_state own = {0};
    bool is_known = false, asks_mirror = !is_plain_text_alone(c);
    dp_status status =
        dp_recall_data_settings(c, &places, asks_mirror, group, &own, &is_known, err);
    if (status == DP_OK)
        status = read_dataset(inputs, group, c, is_known, err);
    if ((status == DP_OK || status == DP_BAD_INPUT) && c->checkpoint.mirror && !asks_mirror &&
        !is_known) {
        bool was_refused = status != DP_OK;
        dp_error refusal = was_refused ? *err : (dp_error){0};
        dp_state_free(&own);
        status = ask_mirror_after_all(inputs, group, c, status, &own, err);
        if (was_refused && status == DP_BAD_INPUT && !own.config)
            *err = refusal;
    }
    if (status == DP_OK && c->data.validation_fraction > 0 && !inputs->dataset.is_pending)
        c->data.holdout = (int)inputs->dataset.holdout;
    if (status == DP_BAD_INPUT && inputs->dataset.has_files && c->data.train.count > 0)
        dp_explain_older_reading(c, &own, NULL, err);
    dp_state_free(&own);
    return status;
}

/* It may be a surprise that an earlier run has a say. */
static dp_status mention_training(const dp_inputs *inputs, const dp_config *c, dp_status status,
                                  dp_error *err) {
    if (status != DP_BAD_INPUT || !inputs->is_trained)
        return status;
    if (c->model.from || c->checkpoint.init_from)
        return dp_fail(err, status, "%s. The model is that of %s", err->message,
                       c->model.from ? "model.from" : "checkpoint.init_from");
    return dp_fail(err, status,
                   "%s. The model is that of this run's checkpoint; for a new one, set run.dir",
                   err->message);
}

static dp_status settle_sizes(const dp_schema *schema, dp_config *c, dp_error *err) {
    c->data.task = (int)schema->task;
    c->model.settled.task = schema->task;
    c->model.settled.inputs = schema->inputs;
    c->model.settled.outputs = schema->outputs;
    if (schema->task == DP_TASK_REGRESS && c->train.label_smoothing > 0)
        return dp_config_refuse(c, "train.label_smoothing", err,
                                "it is for classes, and data.task is regress");
    return DP_OK;
}

/* Each node has its own copy of the library, and one may be stale. */
static dp_status identify_plugin(dp_group *group, dp_model_options *model, dp_error *err) {
    DP_TRY(dp_group_agree(group, dp_model_identify(model, err), err));
    uint64_t first = model->fingerprint;
    DP_TRY(dp_group_broadcast(group, 0, &first, sizeof first, err));
    dp_status status = DP_OK;
    if (first != model->fingerprint)
        status = dp_fail(err, DP_BAD_INPUT,
                         "model.library builds another network here than on rank 0; every node "
                         "needs the same library");
    return dp_group_agree(group, status, err);
}

dp_status dp_inputs_open_data(dp_inputs *inputs, dp_group *group, dp_config *c, dp_error *err) {
    if (dp_config_has_rows(c)) {
        DP_TRY(mention_training(inputs, c, open_dataset(inputs, group, c, err), err));
        DP_TRY(dp_group_agree(group, settle_sizes(&inputs->dataset.schema, c, err), err));
    } else {
        DP_TRY(open_dataset(inputs, group, c, err));
        c->data.sequence_length = inputs->dataset.train.length;
    }
    if (c->model.family != DP_FAMILY_PLUGIN)
        return DP_OK;
    return mention_training(inputs, c, identify_plugin(group, &c->model.settled, err), err);
}
