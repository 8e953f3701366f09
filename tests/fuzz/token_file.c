/* Shards and NumPy arrays. One that is accepted is never read past its end, and gives no id beyond
 * the vocabulary. */
#include "tests/fuzz/support.h"
#include "trainer/data/split.h"
#include "trainer/data/token_source.h"

extern const dp_file_format dp_token_format;

enum { VOCABULARY = 60000, LENGTH = 5 };

static void read_samples(dp_data_source *source) {
    dp_split split;
    dp_error err;
    if (dp_split_make(&split, source, 0, source->size, LENGTH, &err) != DP_OK)
        return;
    dp_reader reader = {.source = source};
    for (int64_t sample = 0; sample < split.samples; sample++) {
        int32_t inputs[LENGTH + 1], targets[LENGTH];
        dp_batch batch = {.tokens = inputs, .targets = targets};
        dp_status status =
            source->kind->fill(&reader, dp_split_address(&split, sample), &batch, 0, LENGTH, &err);
        REQUIRE(status != DP_FAULT);
        for (int i = 0; status == DP_OK && i < LENGTH; i++)
            REQUIRE(inputs[i] >= 0 && inputs[i] < VOCABULARY && targets[i] < VOCABULARY);
    }
    dp_reader_close(&reader);
    int64_t all = split.samples;
    dp_cuts cuts;
    dp_status status = dp_split_apply_cuts(&split, true, DP_NO_TICKER, &cuts, &err);
    REQUIRE(status != DP_FAULT && (status != DP_OK || split.samples == all - cuts.emptied));
    dp_split_release(&split);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0)
        return 0; /* dp_file_list_finish refuses it. */
    dp_data_file file = {"input.bin", (char *)file_with(data, size), (int64_t)size,
                         .format = &dp_token_format};
    dp_corpus *corpus = NULL;
    dp_error err;
    dp_status status =
        dp_corpus_open(&(dp_file_list){&file, 1}, VOCABULARY, DP_NO_TICKER, &corpus, &err);
    REQUIRE(status != DP_FAULT);
    if (status != DP_OK) {
        dp_corpus_close(corpus);
        return 0;
    }
    dp_data_source *source =
        (corpus->examples ? dp_example_source_new : dp_stream_source_new)(corpus);
    read_samples(source);
    dp_data_source_release(source);
    return 0;
}
