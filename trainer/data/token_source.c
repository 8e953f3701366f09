#include "trainer/data/token_source.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "trainer/data/tokens/blocks.h"

dp_data_source *dp_token_source_new(const dp_data_source_kind *kind, dp_corpus *corpus) {
    dp_data_source *source = dp_data_source_new(kind, corpus, dp_copy(corpus->name));
    source->fingerprint = corpus->fingerprint;
    source->blocks = dp_corpus_blocks(corpus);
    for (int i = 0; i < corpus->file_count; i++)
        dp_data_source_add_file(source, corpus->files[i].path, corpus->files[i].bytes);
    return source;
}

dp_corpus_reader *dp_token_reader(dp_reader *reader) {
    if (!reader->state) {
        dp_corpus_reader *state = reader->state = DP_NEW(dp_corpus_reader);
        state->corpus = reader->source->contents;
    }
    return reader->state;
}

dp_status dp_token_fill(dp_reader *reader, dp_token_span span, bool learns_all,
                        const dp_batch *batch, int64_t place, int64_t width, dp_error *err) {
    dp_corpus_reader *tokens = dp_token_reader(reader);
    int32_t *inputs = batch->tokens + place * width, *targets = batch->targets + place * width;
    int64_t count = span.count - 1;
    int32_t always = learns_all ? DP_ANSWER_BIT : 0;
    DP_TRY(dp_corpus_read(tokens, span, inputs, err));
    for (int64_t i = 0; i < count; i++) {
        int32_t next = inputs[i + 1] | always;
        targets[i] = next & DP_ANSWER_BIT ? next & ~DP_ANSWER_BIT : -1;
        inputs[i] &= ~DP_ANSWER_BIT;
    }
    /* Padding reaches no target. Its ids vary, since the embedding's backward works id by id. */
    for (int64_t i = count; i < width; i++) {
        inputs[i] = (int32_t)(i % tokens->corpus->vocabulary);
        targets[i] = -1;
    }
    return DP_OK;
}

dp_status dp_token_hash_block(const dp_data_source *source, int64_t block, uint64_t *hash,
                              dp_error *err) {
    return dp_corpus_hash_block(source->contents, block, hash, err);
}

void dp_token_close_reader(void *state) {
    dp_corpus_reader_close(state);
    free(state);
}

void dp_token_close(void *contents) {
    dp_corpus_close(contents);
}
