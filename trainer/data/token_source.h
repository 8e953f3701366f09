/* What the sources have in common whose contents are a corpus of tokens. */
#pragma once

#include "trainer/data/source.h"
#include "trainer/data/tokens/reader.h"

/* Each of these takes ownership of the corpus. */
dp_data_source *dp_stream_source_new(dp_corpus *corpus);
dp_data_source *dp_example_source_new(dp_corpus *corpus);
/* The caller still has to set the unit and the size. */
dp_data_source *dp_token_source_new(const dp_data_source_kind *kind, dp_corpus *corpus);

/* The reader's state, which is made at its first use. */
dp_corpus_reader *dp_token_reader(dp_reader *reader);
/* Fills a row with the span's tokens as inputs and, shifted by one, as targets. Unless
 * `learns_all`, only answers are targets. It writes one input beyond the row, which the next row
 * overwrites. */
dp_status dp_token_fill(dp_reader *reader, dp_token_span span, bool learns_all,
                        const dp_batch *batch, int64_t place, int64_t width, dp_error *err);

/* These go into a dp_data_source_kind as they are. */
dp_status dp_token_hash_block(const dp_data_source *source, int64_t block, uint64_t *hash,
                              dp_error *err);
void dp_token_close_reader(void *state);
void dp_token_close(void *contents);
