/* Conversations, and prompts with completions. Each example is one sample. With a sequence length
 * of T it is cut to T + 1 tokens, and only its answers are targets. */
#include "common/units.h"
#include "trainer/data/token_source.h"

static dp_status count(const dp_data_source *source, int64_t size, int64_t length, int64_t *samples,
                       dp_error *err) {
    *samples = size;
    if (size > 0)
        return DP_OK;
    return dp_fail(err, DP_BAD_INPUT, "%s has no example; there are only %s in all", source->name,
                   dp_count_label(source->size).text);
}

static dp_status count_answers(dp_corpus_reader *tokens, dp_token_span span, int64_t *answers,
                               dp_error *err) {
    int32_t ids[1024];
    *answers = 0;
    for (int64_t done = 0; done < span.count; done += DP_COUNT(ids)) {
        dp_token_span piece = {span.first + done, dp_min(span.count - done, DP_COUNT(ids))};
        DP_TRY(dp_corpus_read(tokens, piece, ids, err));
        for (int64_t i = 0; i < piece.count; i++)
            *answers += (ids[i] & DP_ANSWER_BIT) != 0;
    }
    return DP_OK;
}

/* The index knows a whole example's targets. Those of a cut one have to be counted. */
static dp_status measure(dp_reader *reader, dp_sample_address sample, dp_sample_size *size,
                         dp_error *err) {
    dp_corpus_reader *tokens = dp_token_reader(reader);
    dp_example_entry entry;
    DP_TRY(dp_corpus_find_example(tokens, sample.start, &entry, err));
    if (entry.tokens - 1 <= sample.length) {
        *size = (dp_sample_size){entry.tokens - 1, entry.targets};
        return DP_OK;
    }
    *size = (dp_sample_size){sample.length, .is_cut = true};
    return count_answers(tokens, (dp_token_span){entry.first_token + 1, sample.length},
                         &size->targets, err);
}

static dp_status find_span(dp_reader *reader, dp_sample_address sample, dp_token_span *span,
                           dp_error *err) {
    dp_example_entry entry;
    DP_TRY(dp_corpus_find_example(dp_token_reader(reader), sample.start, &entry, err));
    *span = (dp_token_span){entry.first_token, dp_min(entry.tokens, sample.length + 1)};
    return DP_OK;
}

static dp_status read_ahead(dp_reader *reader, dp_sample_address sample, dp_error *err) {
    dp_token_span span;
    DP_TRY(find_span(reader, sample, &span, err));
    dp_corpus_read_ahead(dp_token_reader(reader), span);
    return DP_OK;
}

static dp_status fill(dp_reader *reader, dp_sample_address sample, const dp_batch *batch,
                      int64_t place, int64_t width, dp_error *err) {
    dp_token_span span;
    DP_TRY(find_span(reader, sample, &span, err));
    /* The index is read again here, and a file that was rewritten since may now say more. */
    span.count = dp_min(span.count, width + 1);
    return dp_token_fill(reader, span, false, batch, place, width, err);
}

static char *describe(const dp_data_source *source, int64_t length) {
    return dp_format("examples of up to %s tokens", dp_count_label(length).text);
}

static const dp_data_source_kind examples = {
    .count = count,
    .measure = measure,
    .read_ahead = read_ahead,
    .fill = fill,
    .hash_block = dp_token_hash_block,
    .describe = describe,
    .close_reader = dp_token_close_reader,
    .close = dp_token_close,
    .holdout = DP_HOLDOUT_RANDOM,
};

dp_data_source *dp_example_source_new(dp_corpus *corpus) {
    dp_data_source *source = dp_token_source_new(&examples, corpus);
    source->unit = "examples";
    source->size = corpus->examples;
    source->longest = corpus->longest - 1;
    return source;
}
