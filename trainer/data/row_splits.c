#include "trainer/data/row_splits.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "common/units.h"
#include "trainer/data/files/staging.h"
#include "trainer/data/tables/load.h"

#define COUNT(value) dp_count_label(value).text

enum { TRAIN, VALIDATION, LABELS, LISTS = 2 * LABELS };

static const char *const keys[LISTS] = {"data.train", "data.validation", "data.train_labels",
                                        "data.validation_labels"};

/* Arrays go with their labels by position, so only a glob's matches are sorted. */
static dp_status append_matches(const dp_staging *staging, const char *pattern, dp_file_list *list,
                                dp_error *err) {
    dp_file_list matches = {0};
    dp_status status = dp_stage_matches(staging, pattern, &matches, err);
    if (status == DP_OK)
        status = dp_file_list_measure(&matches, staging->ticker, err);
    for (int i = 0; i < matches.count; i++)
        DP_APPEND(list->files, list->count, matches.files[i]);
    free(matches.files);
    return status;
}

static dp_status list_files(const dp_strings *patterns, const dp_data_options *o, dp_group *group,
                            dp_file_list *list, dp_error *err) {
    dp_staging staging = {o->cache_dir, group->node_rank > 0, dp_group_ticker(group)};
    for (int i = 0; i < patterns->count; i++) {
        if (o->only_look && dp_data_is_remote(patterns->items[i]))
            return dp_fail(err, DP_BAD_INPUT,
                           "the model's sizes come from %s, which this command does not fetch; "
                           "name a local copy",
                           patterns->items[i]);
        DP_TRY(append_matches(&staging, patterns->items[i], list, err));
    }
    return o->rows->label_column ? dp_file_list_measure(list, staging.ticker, err) : DP_OK;
}

static dp_status list_all(const dp_data_options *o, dp_group *group, dp_file_list *lists,
                          dp_error *err) {
    const dp_strings *patterns[LISTS] = {&o->train, &o->validation, &o->train_labels,
                                         &o->validation_labels};
    for (int i = 0; i < LISTS; i++) {
        if (patterns[i % LABELS]->count > 0)
            DP_TRY(dp_blame_key(keys[i], list_files(patterns[i], o, group, &lists[i], err), err));
    }
    /* Labels leave only with their arrays, since two arrays may have the same labels. */
    int matched = lists[TRAIN].count;
    for (int i = TRAIN; i < LISTS && (i == TRAIN || lists[TRAIN].count < matched); i += LABELS) {
        dp_matched_files train = {patterns[i], &lists[i]};
        dp_matched_files validation = {patterns[i + VALIDATION], &lists[i + VALIDATION]};
        dp_status status =
            dp_leave_out_validation_files(train, validation, o->filters, group->rank == 0, err);
        DP_TRY(dp_blame_key(keys[i], status, err));
    }
    int64_t arrays = o->rows->label_column ? 0 : lists[TRAIN].count + lists[VALIDATION].count;
    return dp_blame_key(keys[TRAIN], dp_check_mapped_files(arrays, err), err);
}

static dp_status open_corpus(dp_dataset *d, int which, dp_row_source source,
                             const dp_row_options *options, dp_error *err) {
    dp_corpus *corpus = d->corpora[which] = dp_corpus_hold(DP_NEW(dp_corpus));
    dp_rows *rows = corpus->rows = DP_NEW(dp_rows);
    int64_t kept = 0;
    corpus->name = dp_file_list_name(source.files);
    DP_TRY(dp_rows_load(source, options, &d->schema, rows, &kept, err));
    dp_corpus_add_sources(corpus, source.files);
    dp_corpus_add_sources(corpus, source.labels);
    *(which == TRAIN ? &d->train : &d->validation) =
        (dp_split){corpus, 0, kept, 1, kept, rows->form};
    int64_t held = rows->count - kept;
    if (held > 0)
        d->validation = (dp_split){corpus, kept, held, 1, held, rows->form};
    return dp_rows_fingerprint(rows, options->ticker, &corpus->fingerprint, err);
}

static dp_status open_corpora(dp_dataset *d, dp_group *group, const dp_data_options *o,
                              const dp_file_list *lists, dp_error *err) {
    dp_row_options options = *o->rows;
    options.is_known = o->is_known;
    options.warns = group->rank == 0;
    options.ticker = dp_group_ticker(group);
    for (int i = TRAIN; i <= VALIDATION; i++) {
        dp_row_source source = {&lists[i], &lists[LABELS + i],
                                i == TRAIN ? o->validation_fraction : 0, o->holdout};
        if (lists[i].count > 0)
            DP_TRY(dp_blame_key(keys[i], open_corpus(d, i, source, &options, err), err));
    }
    return DP_OK;
}

dp_status dp_row_splits_open(dp_dataset *dataset, dp_group *group, const dp_data_options *options,
                             dp_error *err) {
    dp_file_list lists[LISTS] = {0};
    dp_status status = DP_OK;
    /* A node's first rank fetches what is remote, and then the others find it. */
    for (int turn = 0; status == DP_OK && turn < 2; turn++) {
        bool is_mine = turn == (group->node_rank > 0);
        status = dp_group_agree(group, is_mine ? list_all(options, group, lists, err) : DP_OK, err);
    }
    dataset->has_files = status == DP_OK;
    dataset->holdout = options->holdout == DP_HOLDOUT_AUTO ? DP_HOLDOUT_RANDOM : options->holdout;
    if (status == DP_OK)
        status = dp_group_agree(group, open_corpora(dataset, group, options, lists, err), err);
    for (int i = 0; i < LISTS; i++)
        dp_file_list_free(&lists[i]);
    dataset->train.length = 1;
    return status;
}

char *dp_row_splits_describe(const dp_dataset *d) {
    const dp_schema *s = &d->schema;
    bool classifies = s->task == DP_TASK_CLASSIFY;
    return dp_format("%s training and %s validation rows of %s %s%s, %s %s %s",
                     COUNT(d->train.samples), COUNT(d->validation.samples), COUNT(s->inputs),
                     s->columns.count ? "column"
                     : s->has_bytes   ? "byte"
                                      : "number",
                     s->inputs == 1 ? "" : "s", classifies ? "in" : "for regression on",
                     COUNT(s->outputs),
                     classifies        ? "classes"
                     : s->outputs == 1 ? "target"
                                       : "targets");
}
