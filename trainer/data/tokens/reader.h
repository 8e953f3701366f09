/* One thread's way into a corpus. */
#pragma once

#include "trainer/data/tokens/corpus.h"

enum { DP_READER_FILES = 32 };

/* A run of a corpus's tokens. */
typedef struct {
    int64_t first, count;
} dp_token_span;

/* Starts zeroed but for the first two. */
typedef struct {
    const dp_corpus *corpus;
    bool avoids_mappings; /* For large blocks that are read once. */
    int64_t mapped_reads;
    struct {
        bool open;
        int file, descriptor;
    } cache[DP_READER_FILES];
} dp_corpus_reader;

/* The ids of examples keep their DP_ANSWER_BIT. One beyond the vocabulary is DP_BAD_INPUT. */
dp_status dp_corpus_read(dp_corpus_reader *reader, dp_token_span span, int32_t *ids, dp_error *err);
/* Has the kernel fetch the span in the background. */
void dp_corpus_read_ahead(dp_corpus_reader *reader, dp_token_span span);
/* The entry's first token counts from the start of the corpus. */
dp_status dp_corpus_find_example(dp_corpus_reader *reader, int64_t example, dp_example_entry *entry,
                                 dp_error *err);
void dp_corpus_reader_close(dp_corpus_reader *reader);
