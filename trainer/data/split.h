/* A part of a corpus as samples. In a stream with sequence length T, sample i is tokens iT to
 * iT + T: T inputs and, shifted by one, T targets. An example is one sample, cut to T + 1 tokens,
 * and only its answers are targets. A row is one sample of length 1. */
#pragma once

#include "trainer/data/files/holdout.h"
#include "trainer/data/reader.h"
#include "trainer/data/sampler.h"

/* The samples that a split has, rising and counted from its `first`. */
typedef struct {
    _Atomic int holders;
    int64_t items[];
} dp_sample_list;

typedef struct {
    dp_corpus *corpus;
    int64_t first, size; /* In the corpus's unit. */
    int64_t length;
    int64_t samples; /* 0 if there is no validation. */
    dp_row_form form;
    dp_sample_list *chosen; /* NULL if it has all. */
    uint64_t choice;        /* It stands for how they were chosen; 0 if it has all. */
} dp_split;

/* A copy that keeps the list alive. Each copy is released, and so is the original. */
dp_split dp_split_share(const dp_split *split);
void dp_split_release(dp_split *split);
/* Moves `held` random samples of `train`, which has all of its corpus's, to `validation`. */
void dp_split_hold_out_at_random(dp_split *train, int64_t held, dp_split *validation);

/* The sample's inputs and its last target. */
dp_status dp_split_find(const dp_split *split, dp_reader *reader, int64_t sample,
                        dp_token_span *span, dp_error *err);
/* Fills one row of a micro-batch, and pads it to `length`. It uses one more of `inputs`, so rows
 * are filled in order. */
dp_status dp_split_read_row(const dp_split *split, dp_reader *reader, dp_token_span span,
                            int64_t length, int32_t *inputs, int32_t *targets, dp_error *err);

typedef struct {
    int64_t inputs;  /* Without padding. */
    int64_t targets; /* That count in the loss. */
} dp_token_count;

/* Of the step's whole global batch. */
dp_status dp_split_count_tokens(const dp_split *split, dp_reader *reader, const dp_sampler *sampler,
                                const dp_share *share, dp_token_count *count, dp_error *err);

typedef struct {
    int64_t cut, emptied; /* The second were cut before their first answer. */
} dp_cuts;

/* Counts what the sequence length does to a split of examples. If `filters`, those without an
 * answer leave it. */
dp_status dp_split_apply_cuts(dp_split *split, bool filters, dp_ticker ticker, dp_cuts *cuts,
                              dp_error *err);
