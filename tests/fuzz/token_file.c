/* Shards and NumPy arrays. One that is accepted is never read past its end, and gives no id beyond
 * the vocabulary. */
#include "tests/fuzz/support.h"
#include "trainer/data/split.h"

enum { VOCABULARY = 60000, LENGTH = 5 };

static void read_samples(dp_corpus *corpus) {
    dp_split split = {corpus, 0, dp_corpus_size(corpus), LENGTH};
    split.samples = corpus->examples ? split.size : (split.size - 1) / LENGTH;
    dp_reader reader = {.corpus = corpus};
    dp_error err;
    for (int64_t sample = 0; sample < split.samples; sample++) {
        dp_token_span span;
        int32_t inputs[LENGTH + 1], targets[LENGTH];
        dp_status status = dp_split_find(&split, &reader, sample, &span, &err);
        if (status == DP_OK)
            status = dp_split_read_row(&split, &reader, span, LENGTH, inputs, targets, &err);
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
                         .kind = DP_HOLDS_TOKENS};
    dp_corpus *corpus = NULL;
    dp_error err;
    dp_status status =
        dp_corpus_open(&(dp_file_list){&file, 1}, VOCABULARY, DP_NO_TICKER, &corpus, &err);
    REQUIRE(status != DP_FAULT);
    if (status == DP_OK)
        read_samples(corpus);
    dp_corpus_release(corpus);
    return 0;
}
