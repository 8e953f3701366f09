#include "trainer/data/corpus.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/alloc.h"
#include "trainer/data/reader.h"

static dp_status map_tokens(dp_corpus_file *file, int descriptor, int64_t bytes, dp_error *err) {
    uint8_t head[DP_TOKEN_FILE_HEAD_BYTES];
    ssize_t length = descriptor < 0 ? -1 : pread(descriptor, head, sizeof head, 0);
    if (length < 0)
        return dp_fail(err, DP_FAULT, "cannot read it: %s", strerror(errno));
    DP_TRY(dp_token_layout_parse(head, (size_t)length, bytes, &file->layout, err));
    bool is_bare = file->layout.data_start == 0;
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

static dp_status add_file(dp_corpus *corpus, const dp_data_file *source, bool keeps_mark,
                          dp_error *err) {
    int skipped = keeps_mark ? 0 : source->mark_bytes;
    dp_corpus_file *file = &corpus->files[corpus->file_count++];
    *file = (dp_corpus_file){
        .name = dp_copy(source->name),
        .path = dp_copy(source->path),
        .layout = {.data_start = skipped, .tokens = source->bytes - skipped, .id_bytes = 1},
        .first_token = corpus->tokens,
        .first_example = corpus->examples};
    if (!corpus->is_text)
        DP_TRY(open_token_file(file, source->bytes, err));
    if ((file->layout.examples > 0) != (corpus->files[0].layout.examples > 0))
        return dp_fail(err, DP_BAD_INPUT,
                       "only one of %s and %s holds examples; list only one kind",
                       corpus->files[0].name, file->name);
    corpus->tokens += file->layout.tokens;
    corpus->examples += file->layout.examples;
    corpus->left_out += file->layout.left_out;
    corpus->longest = dp_max(corpus->longest, file->layout.longest);
    return DP_OK;
}

/* Reads blocks spread evenly over the stream, which for a small one is all of it. That also finds
 * ids beyond the vocabulary before training does. Checkpoints record the result. */
static dp_status take_fingerprint(dp_corpus *corpus, dp_ticker ticker, dp_error *err) {
    const int64_t most_blocks = 256, unit = corpus->is_text ? 1 : sizeof(int32_t);
    int64_t block = 128 * DP_KIB / unit;
    int64_t blocks = dp_min(dp_ceil_div(corpus->tokens, block), most_blocks);
    int32_t *ids = DP_NEW_ARRAY(int32_t, block);
    dp_reader reader = {.corpus = corpus, .avoids_mappings = true};
    dp_status status = DP_OK;
    corpus->fingerprint = (uint64_t)corpus->tokens + ((uint64_t)corpus->examples << 32);
    for (int64_t i = 0; i < blocks && status == DP_OK; i++) {
        int64_t start = dp_part_start(corpus->tokens, blocks, i);
        int64_t count = dp_min(dp_part_start(corpus->tokens, blocks, i + 1) - start, block);
        status = dp_reader_read(&reader, (dp_token_span){start, count}, ids, err);
        for (int64_t at = 0; corpus->is_text && at < count; at++)
            ((uint8_t *)ids)[at] = (uint8_t)ids[at];
        corpus->fingerprint =
            XXH3_64bits_withSeed(ids, (size_t)(count * unit), corpus->fingerprint);
        if (status == DP_OK)
            status = dp_tick(ticker, err);
    }
    dp_reader_close(&reader);
    free(ids);
    return status;
}

dp_status dp_corpus_open(const dp_file_list *list, int64_t vocabulary, dp_ticker ticker,
                         dp_corpus **out, dp_error *err) {
    dp_corpus *corpus = *out = dp_corpus_hold(DP_NEW(dp_corpus));
    corpus->name = dp_file_list_name(list);
    corpus->files = DP_NEW_ARRAY(dp_corpus_file, list->count);
    corpus->is_text = list->files[0].kind != DP_HOLDS_TOKENS;
    corpus->vocabulary = vocabulary;
    for (int i = 0; i < list->count; i++) {
        DP_TRY(dp_tick(ticker, err));
        DP_TRY(add_file(corpus, &list->files[i], list->keeps_marks, err));
    }
    return take_fingerprint(corpus, ticker, err);
}

static bool is_mapped_array(const dp_corpus *corpus, int index, const dp_data_file *file) {
    const dp_rows *rows = corpus->rows;
    return rows && index < rows->array_count && !rows->arrays[index].memory &&
           strcmp(rows->arrays[index].name, file->name) == 0;
}

void dp_corpus_add_sources(dp_corpus *corpus, const dp_file_list *list) {
    for (int i = 0; i < list->count; i++) {
        const dp_data_file *file = &list->files[i];
        if (is_mapped_array(corpus, i, file))
            continue;
        dp_file_list_add(&corpus->sources, dp_copy(file->name), dp_copy(file->path));
        corpus->sources.files[corpus->sources.count - 1].stamp = file->stamp;
    }
}

dp_corpus *dp_corpus_hold(dp_corpus *corpus) {
    corpus->holders++;
    return corpus;
}

void dp_corpus_release(dp_corpus *corpus) {
    if (!corpus || --corpus->holders > 0)
        return;
    for (int i = 0; i < corpus->file_count; i++) {
        dp_mapping_close(&corpus->files[i].mapping);
        free(corpus->files[i].name);
        free(corpus->files[i].path);
    }
    if (corpus->rows)
        dp_rows_free(corpus->rows);
    free(corpus->rows);
    dp_file_list_free(&corpus->sources);
    dp_file_list_free(&corpus->undecoded);
    free(corpus->files);
    free(corpus->name);
    free(corpus);
}

const char *dp_corpus_unit(const dp_corpus *corpus) {
    if (corpus && corpus->rows)
        return "rows";
    return !corpus || corpus->is_text ? "bytes" : corpus->examples ? "examples" : "tokens";
}

int64_t dp_corpus_size(const dp_corpus *corpus) {
    if (corpus && corpus->rows)
        return corpus->rows->count;
    return !corpus ? 0 : corpus->examples ? corpus->examples : corpus->tokens;
}
