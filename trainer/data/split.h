/* A part of a corpus as samples. In a stream with sequence length T, sample i is tokens iT to
 * iT + T: T inputs and, shifted by one, T targets. An example is one sample, cut to T + 1 tokens,
 * and only its answers are targets. A row is one sample of length 1. */
#pragma once

#include "trainer/data/reader.h"
#include "trainer/data/sampler.h"

typedef struct {
    dp_corpus *corpus;
    int64_t first, size; /* In the corpus's unit. */
    int64_t length;
    int64_t samples; /* 0 if there is no validation. */
    dp_row_form form;
} dp_split;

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
    int64_t seen;         /* Of very many examples, only the first are looked at. */
    int64_t cut, emptied; /* The second were cut before their first answer. */
} dp_cuts;

/* What the sequence length does to a split of examples. */
dp_status dp_split_count_cuts(const dp_split *split, dp_cuts *cuts, dp_error *err);
