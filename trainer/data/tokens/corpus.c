#include "trainer/data/tokens/corpus.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/alloc.h"
#include "trainer/data/tokens/reader.h"

static dp_status map_tokens(dp_corpus_file *file, int descriptor, int64_t bytes, dp_error *err) {
    uint8_t head[DP_TOKEN_FILE_HEAD_BYTES];
    ssize_t length = descriptor < 0 ? -1 : pread(descriptor, head, sizeof head, 0);
    if (length < 0)
        return dp_fail(err, DP_FAULT, "cannot read it: %s", strerror(errno));
    DP_TRY(dp_token_header_parse(head, (size_t)length, bytes, &file->header, err));
    bool is_bare = file->header.data_start == 0;
    const char *extension = strrchr(file->name, '.');
    if (is_bare && extension && strcmp(extension, ".npy") == 0)
        return dp_fail(err, DP_BAD_INPUT, "it is not a NumPy file");
    if (!dp_mapping_open(&file->mapping, descriptor, bytes))
        return dp_fail(err, DP_FAULT, "cannot map it: %s", strerror(errno));
    return DP_OK;
}

static dp_status open_token_file(dp_corpus_file *file, int64_t bytes, dp_error *err) {
    int descriptor = open(file->path, O_RDONLY | O_CLOEXEC);
    dp_status status = map_tokens(file, descriptor, bytes, err);
    if (descriptor >= 0)
        close(descriptor);
    if (status != DP_OK)
        dp_error_prefix(err, "%s", file->name);
    return status;
}

static dp_status add_file(dp_corpus *corpus, const dp_data_file *listed, bool keeps_mark,
                          dp_error *err) {
    int skipped = keeps_mark ? 0 : listed->mark_bytes;
    dp_corpus_file *file = &corpus->files[corpus->file_count++];
    *file = (dp_corpus_file){
        .name = dp_copy(listed->name),
        .path = dp_copy(listed->path),
        .bytes = listed->bytes,
        .header = {.data_start = skipped, .tokens = listed->bytes - skipped, .id_bytes = 1},
        .first_token = corpus->tokens,
        .first_example = corpus->examples};
    if (!corpus->is_text)
        DP_TRY(open_token_file(file, listed->bytes, err));
    if ((file->header.examples > 0) != (corpus->files[0].header.examples > 0))
        return dp_fail(err, DP_BAD_INPUT,
                       "only one of %s and %s holds examples; list only one kind",
                       corpus->files[0].name, file->name);
    corpus->tokens += file->header.tokens;
    corpus->examples += file->header.examples;
    corpus->left_out += file->header.left_out;
    corpus->longest = dp_max(corpus->longest, file->header.longest);
    return DP_OK;
}

/* Reads blocks spread evenly over the stream, which for a small one is all of it. That also finds
 * ids beyond the vocabulary before training does. Checkpoints record the result. */
static dp_status take_fingerprint(dp_corpus *corpus, dp_ticker ticker, dp_error *err) {
    const int64_t most_blocks = 256, unit = corpus->is_text ? 1 : sizeof(int32_t);
    int64_t block = 128 * DP_KIB / unit;
    int64_t blocks = dp_min(dp_ceil_div(corpus->tokens, block), most_blocks);
    int32_t *ids = DP_NEW_ARRAY(int32_t, block);
    dp_corpus_reader reader = {.corpus = corpus, .avoids_mappings = true};
    dp_status status = DP_OK;
    corpus->fingerprint = (uint64_t)corpus->tokens + ((uint64_t)corpus->examples << 32);
    for (int64_t i = 0; i < blocks && status == DP_OK; i++) {
        int64_t start = dp_part_start(corpus->tokens, blocks, i);
        int64_t count = dp_min(dp_part_start(corpus->tokens, blocks, i + 1) - start, block);
        status = dp_corpus_read(&reader, (dp_token_span){start, count}, ids, err);
        for (int64_t at = 0; corpus->is_text && at < count; at++)
            ((uint8_t *)ids)[at] = (uint8_t)ids[at];
        corpus->fingerprint =
            XXH3_64bits_withSeed(ids, (size_t)(count * unit), corpus->fingerprint);
        if (status == DP_OK)
            status = dp_tick(ticker, err);
    }
    dp_corpus_reader_close(&reader);
    free(ids);
    return status;
}

dp_status dp_corpus_open(const dp_file_list *list, int64_t vocabulary, dp_ticker ticker,
                         dp_corpus **out, dp_error *err) {
    dp_corpus *corpus = *out = DP_NEW(dp_corpus);
    corpus->name = dp_file_list_name(list);
    corpus->files = DP_NEW_ARRAY(dp_corpus_file, list->count);
    corpus->is_text = list->files[0].format->kind != DP_HOLDS_TOKENS;
    corpus->vocabulary = vocabulary;
    for (int i = 0; i < list->count; i++) {
        DP_TRY(dp_tick(ticker, err));
        DP_TRY(add_file(corpus, &list->files[i], list->keeps_marks, err));
    }
    return take_fingerprint(corpus, ticker, err);
}

void dp_corpus_close(dp_corpus *corpus) {
    if (!corpus)
        return;
    for (int i = 0; i < corpus->file_count; i++) {
        dp_mapping_close(&corpus->files[i].mapping);
        free(corpus->files[i].name);
        free(corpus->files[i].path);
    }
    dp_file_list_free(&corpus->undecoded);
    free(corpus->files);
    free(corpus->name);
    free(corpus);
}
