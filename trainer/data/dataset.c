#include "trainer/data/dataset.h"

#include <stdlib.h>

#include "common/log.h"
#include "common/units.h"
#include "trainer/data/preparation.h"
#include "trainer/data/row_splits.h"

#define COUNT(value) dp_count_label(value).text

enum { TRAIN, VALIDATION };

static const char *const keys[] = {"data.train", "data.validation"};

static dp_status open_lists(dp_dataset *d, dp_group *group, const dp_data_options *o,
                            dp_file_list lists[2], dp_error *err) {
    dp_matched_files files[] = {{&o->train, &lists[TRAIN]}, {&o->validation, &lists[VALIDATION]}};
    bool is_complete[2];
    int64_t mapped = 0;
    for (int i = 0; i < DP_COUNT(files); i++)
        DP_TRY(dp_blame_key(
            keys[i],
            dp_text_files_find(files[i].patterns, o, group, &lists[i], &is_complete[i], err), err));
    dp_status status = dp_leave_out_validation_files(files[TRAIN], files[VALIDATION], o->filters,
                                                     group->rank == 0, err);
    DP_TRY(dp_blame_key(keys[TRAIN], status, err));
    d->has_files = true;
    for (int i = 0; i < DP_COUNT(files); i++) {
        if (files[i].patterns->count == 0)
            continue;
        status = dp_file_list_recognise(&lists[i], dp_group_ticker(group), err);
        if (status == DP_OK && lists[i].count > 0 && lists[i].files[0].kind == DP_HOLDS_TOKENS)
            status = dp_check_mapped_files(mapped += lists[i].count, err);
        if (status == DP_OK && is_complete[i])
            status = dp_corpus_prepare(&lists[i], i == TRAIN, o, group, &d->corpora[i], err);
        DP_TRY(dp_blame_key(keys[i], status, err));
        d->is_pending |= !d->corpora[i];
        for (int file = 0; file < lists[i].count; file++)
            d->has_marks |= lists[i].files[file].mark_bytes > 0;
    }
    return DP_OK;
}

static dp_status open_corpora(dp_dataset *d, dp_group *group, const dp_data_options *options,
                              dp_error *err) {
    dp_file_list lists[2] = {0};
    dp_status status = open_lists(d, group, options, lists, err);
    for (int i = 0; i < DP_COUNT(lists); i++)
        dp_file_list_free(&lists[i]);
    return status;
}

static dp_status compare_with_first_rank(dp_group *group, const dp_corpus *corpus, const char *key,
                                         dp_error *err) {
    uint64_t first[2] = {corpus ? corpus->fingerprint : 0, (uint64_t)dp_corpus_size(corpus)};
    DP_TRY(dp_group_broadcast(group, 0, first, sizeof first, err));
    dp_status status = DP_OK;
    if (corpus && first[0] != corpus->fingerprint)
        status = dp_fail(err, DP_BAD_INPUT,
                         "%s: the contents of %s differ from rank 0's (%s %s here, %s there); "
                         "every node needs the same files",
                         key, corpus->name, COUNT(dp_corpus_size(corpus)), dp_corpus_unit(corpus),
                         COUNT((int64_t)first[1]));
    return dp_group_agree(group, status, err);
}

static dp_status cut_split(dp_split *split, const char *part, dp_error *err) {
    const dp_corpus *corpus = split->corpus;
    split->samples = corpus->examples ? split->size : (split->size - 1) / split->length;
    if (split->samples > 0)
        return DP_OK;
    if (corpus->examples)
        return dp_fail(err, DP_BAD_INPUT, "%s%s has no example; there are only %s in all", part,
                       corpus->name, COUNT(corpus->examples));
    return dp_fail(err, DP_BAD_INPUT,
                   "%s%s is too short: it has %s %s, and one sample of sequence length %s needs %s",
                   part, corpus->name, COUNT(split->size), dp_corpus_unit(corpus),
                   COUNT(split->length), COUNT(split->length + 1));
}

static dp_status hold_out_at_random(dp_dataset *dataset, double fraction, dp_error *err) {
    int64_t all = dataset->train.samples, kept = (int64_t)((double)all * (1 - fraction));
    if (kept == 0 || kept == all)
        return dp_fail(err, DP_BAD_INPUT, "it leaves none of the %s samples of %s for %s",
                       COUNT(all), dataset->train.corpus->name, kept ? "validation" : "training");
    dp_split_hold_out_at_random(&dataset->train, all - kept, &dataset->validation);
    return DP_OK;
}

static dp_status hold_out(dp_dataset *dataset, double fraction, dp_error *err) {
    if (dataset->holdout == DP_HOLDOUT_RANDOM)
        return hold_out_at_random(dataset, fraction, err);
    int64_t all = dataset->train.size, kept = (int64_t)((double)all * (1 - fraction));
    dataset->validation = dataset->train;
    dataset->validation.first = kept;
    dataset->validation.size = all - kept;
    dataset->train.size = kept;
    DP_TRY(cut_split(&dataset->train, "what is left of ", err));
    return cut_split(&dataset->validation, "the held-out end of ", err);
}

static int64_t settle_length(const dp_dataset *d, const dp_data_options *options) {
    int64_t longest = 0;
    for (int i = 0; i < DP_COUNT(d->corpora); i++) {
        const dp_corpus *corpus = d->corpora[i];
        if (corpus)
            longest = dp_max(longest, corpus->examples ? corpus->longest - 1 : INT64_MAX);
    }
    return options->may_shorten ? dp_min(options->sequence_length, longest)
                                : options->sequence_length;
}

static dp_status make_splits(dp_dataset *d, const dp_data_options *options, dp_error *err) {
    dp_split *splits[] = {&d->train, &d->validation};
    int64_t length = settle_length(d, options);
    for (int i = 0; i < DP_COUNT(splits); i++) {
        *splits[i] = (dp_split){d->corpora[i], 0, dp_corpus_size(d->corpora[i]), length};
        if (d->corpora[i])
            DP_TRY(dp_blame_key(keys[i], cut_split(splits[i], "", err), err));
    }
    if (options->validation_fraction == 0 || !d->train.corpus)
        return DP_OK;
    d->holdout = options->holdout;
    if (d->holdout == DP_HOLDOUT_AUTO)
        d->holdout = d->train.corpus->examples ? DP_HOLDOUT_RANDOM : DP_HOLDOUT_END;
    return dp_blame_key("data.validation_fraction", hold_out(d, options->validation_fraction, err),
                        err);
}

static dp_status apply_cuts(dp_split *split, const char *kind, bool filters, dp_group *group,
                            dp_error *err) {
    if (!split->corpus)
        return DP_OK;
    dp_cuts cuts;
    int64_t all = split->samples;
    DP_TRY(dp_split_apply_cuts(split, filters, dp_group_ticker(group), &cuts, err));
    if (cuts.emptied == all)
        return dp_fail(err, DP_BAD_INPUT,
                       "data.sequence_length: %s tokens end before the answer of every %s example; "
                       "the longest needs %s",
                       COUNT(split->length), kind, COUNT(split->corpus->longest - 1));
    if (cuts.cut > 0 && group->rank == 0)
        dp_log_warning("%s of %s %s examples are cut to data.sequence_length, %s, and %s of them "
                       "lose their whole answer%s; the longest needs %s",
                       COUNT(cuts.cut), COUNT(all), kind, COUNT(split->length), COUNT(cuts.emptied),
                       filters && cuts.emptied ? " and are left out" : "",
                       COUNT(split->corpus->longest - 1));
    return DP_OK;
}

static dp_status check_makers(const dp_corpus *corpus, const dp_data_options *o, dp_error *err) {
    const dp_tokenizer *tokenizer = o->encoding.tokenizer;
    uint64_t expected = tokenizer ? dp_tokenizer_fingerprint(tokenizer) : 0;
    for (int i = 0; i < corpus->file_count; i++) {
        uint64_t maker = corpus->files[i].layout.tokenizer;
        if (maker && expected && maker != expected)
            return dp_fail(err, DP_BAD_INPUT, "%s was made with another tokenizer than %s",
                           corpus->files[i].name,
                           tokenizer
                               ? "this run's; tokenize it again, or set data.tokenizer to the "
                                 "shards' folder or to none"
                               : "the files before it were");
        expected = expected ? expected : maker;
    }
    return DP_OK;
}

static dp_status review_corpora(const dp_dataset *d, const dp_data_options *o, dp_error *err) {
    for (int i = 0; i < DP_COUNT(d->corpora); i++) {
        const dp_corpus *corpus = d->corpora[i];
        if (corpus && corpus->left_out > 0)
            dp_log_warning("%s: examples without an answer are left out: %s", corpus->name,
                           COUNT(corpus->left_out));
        if (!corpus || check_makers(corpus, o, err) == DP_OK)
            continue;
        if (!o->is_known)
            return dp_blame_key(keys[i], DP_BAD_INPUT, err);
        dp_log_warning("%s", err->message);
    }
    return DP_OK;
}

static dp_status make_samples(dp_dataset *d, dp_group *group, const dp_data_options *o,
                              dp_error *err) {
    DP_TRY(make_splits(d, o, err));
    if (group->rank == 0)
        DP_TRY(review_corpora(d, o, err));
    DP_TRY(apply_cuts(&d->train, "training", o->filters, group, err));
    return apply_cuts(&d->validation, "validation", o->filters, group, err);
}

static dp_status open_text(dp_dataset *dataset, dp_group *group, const dp_data_options *options,
                           dp_error *err) {
    /* A node's first rank fills the cache, and then the others find it full. */
    for (int turn = 0; turn < 2; turn++) {
        bool is_mine = turn == (group->node_rank > 0);
        dp_status status = is_mine ? open_corpora(dataset, group, options, err) : DP_OK;
        DP_TRY(dp_group_agree(group, status, err));
    }
    int64_t is_ready = !dataset->is_pending;
    DP_TRY(dp_group_least(group, &is_ready, err));
    dataset->is_pending = !is_ready;
    dataset->train.length = options->sequence_length;
    return DP_OK;
}

dp_status dp_dataset_open(dp_dataset *dataset, dp_group *group, const dp_data_options *options,
                          dp_error *err) {
    DP_TRY((options->rows ? dp_row_splits_open : open_text)(dataset, group, options, err));
    if (dataset->is_pending)
        return DP_OK;
    for (int i = 0; i < DP_COUNT(dataset->corpora); i++)
        DP_TRY(compare_with_first_rank(group, dataset->corpora[i], keys[i], err));
    if (options->rows)
        return DP_OK;
    return dp_group_agree(group, make_samples(dataset, group, options, err), err);
}

void dp_dataset_close(dp_dataset *dataset) {
    dp_split_release(&dataset->train);
    dp_split_release(&dataset->validation);
    for (int i = 0; i < DP_COUNT(dataset->corpora); i++)
        dp_corpus_release(dataset->corpora[i]);
    dp_schema_free(&dataset->schema);
    *dataset = (dp_dataset){0};
}

char *dp_dataset_describe(const dp_dataset *d) {
    if (d->is_pending)
        return dp_copy("not here yet, or not tokenized yet");
    const dp_corpus *corpus = d->train.corpus;
    if (corpus->rows)
        return dp_row_splits_describe(d);
    return dp_format("%s training and %s validation %s %s %s", COUNT(d->train.samples),
                     COUNT(d->validation.samples),
                     corpus->examples ? "examples of up to" : "samples of", COUNT(d->train.length),
                     corpus->is_text ? "bytes" : "tokens");
}
