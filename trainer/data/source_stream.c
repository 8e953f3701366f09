/* One long stream of tokens. With a sequence length of T, sample i is tokens iT to iT + T, which
 * are T inputs and, shifted by one, T targets. */
#include "common/units.h"
#include "trainer/data/token_source.h"

static dp_status count(const dp_data_source *source, int64_t size, int64_t length, int64_t *samples,
                       dp_error *err) {
    *samples = (size - 1) / length;
    if (*samples > 0)
        return DP_OK;
    return dp_fail(err, DP_BAD_INPUT,
                   "%s is too short: it has %s %s, and one sample of sequence length %s needs %s",
                   source->name, dp_count_label(size).text, source->unit,
                   dp_count_label(length).text, dp_count_label(length + 1).text);
}

static int64_t stride(int64_t length) {
    return length;
}

static dp_status measure(dp_reader *reader, dp_sample_address sample, dp_sample_size *size,
                         dp_error *err) {
    *size = (dp_sample_size){sample.length, sample.length};
    return DP_OK;
}

static dp_token_span span_of(dp_sample_address sample) {
    return (dp_token_span){sample.start, sample.length + 1};
}

static dp_status read_ahead(dp_reader *reader, dp_sample_address sample, dp_error *err) {
    dp_corpus_read_ahead(dp_token_reader(reader), span_of(sample));
    return DP_OK;
}

static dp_status fill(dp_reader *reader, dp_sample_address sample, const dp_batch *batch,
                      int64_t place, int64_t width, dp_error *err) {
    return dp_token_fill(reader, span_of(sample), true, batch, place, width, err);
}

static char *describe(const dp_data_source *source, int64_t length) {
    return dp_format("samples of %s %s", dp_count_label(length).text, source->unit);
}

static const dp_data_source_kind stream = {
    .count = count,
    .stride = stride,
    .measure = measure,
    .read_ahead = read_ahead,
    .fill = fill,
    .hash_block = dp_token_hash_block,
    .describe = describe,
    .close_reader = dp_token_close_reader,
    .close = dp_token_close,
    .holdout = DP_HOLDOUT_END,
};

dp_data_source *dp_stream_source_new(dp_corpus *corpus) {
    dp_data_source *source = dp_token_source_new(&stream, corpus);
    source->unit = corpus->is_text ? "bytes" : "tokens";
    source->size = corpus->tokens;
    return source;
}
