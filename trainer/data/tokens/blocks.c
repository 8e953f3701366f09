#include "trainer/data/tokens/blocks.h"

#include <stdlib.h>
#include <xxhash.h>

#include "common/alloc.h"
#include "common/units.h"
#include "trainer/data/files/utf8_check.h"
#include "trainer/data/tokens/reader.h"

enum { BLOCK_IDS = 1 << 20, PIECE_IDS = 1 << 15, BLOCK_EXAMPLES = 1 << 14 };
enum { MARGIN = 3 }; /* How far a character of UTF-8 may reach beyond a piece. */

static int64_t token_blocks(const dp_corpus *corpus) {
    return dp_ceil_div(corpus->tokens, BLOCK_IDS);
}

int64_t dp_corpus_blocks(const dp_corpus *corpus) {
    return token_blocks(corpus) + dp_ceil_div(corpus->examples, BLOCK_EXAMPLES);
}

/* The ids from `first` to `end` have up to MARGIN others on each side, `count` in all. */
static bool are_utf8(const int32_t *ids, int64_t first, int64_t end, int64_t count) {
    char bytes[PIECE_IDS + 2 * MARGIN];
    while (first > 0 && dp_continues_character(ids[first]))
        first--;
    for (int64_t i = first; i < count; i++)
        bytes[i - first] = (char)ids[i];
    return first + (int64_t)dp_utf8_prefix_length(bytes, (size_t)(count - first)) >= end;
}

/* Only the files can tell the line. */
static dp_status refuse_bytes(const dp_corpus *corpus, int64_t at, dp_error *err) {
    DP_TRY(dp_check_utf8_files(&corpus->undecoded, INT64_MAX, DP_NO_TICKER, err));
    return dp_fail(
        err, DP_BAD_INPUT,
        "%s is not UTF-8 text soon after byte %s; name its encoding in data.encoding, or "
        "to train on any bytes, set data.tokenizer=bytes",
        corpus->name, dp_count_label(at).text);
}

static dp_status hash_ids(dp_corpus_reader *reader, int64_t block, uint64_t *hash, dp_error *err) {
    const dp_corpus *corpus = reader->corpus;
    int64_t end = dp_min((block + 1) * BLOCK_IDS, corpus->tokens);
    int64_t margin = corpus->undecoded.count > 0 ? MARGIN : 0;
    int32_t *ids = DP_NEW_ARRAY(int32_t, PIECE_IDS + 2 * MARGIN);
    dp_status status = DP_OK;
    for (int64_t at = block * BLOCK_IDS; status == DP_OK && at < end; at += PIECE_IDS) {
        int64_t count = dp_min(PIECE_IDS, end - at), before = dp_min(margin, at);
        dp_token_span span = {at - before, before + dp_min(count + margin, corpus->tokens - at)};
        status = dp_corpus_read(reader, span, ids, err);
        *hash = XXH3_64bits_withSeed(ids + before, (size_t)count * sizeof *ids, *hash);
        if (status == DP_OK && margin && !are_utf8(ids, before, before + count, span.count))
            status = refuse_bytes(corpus, at, err);
    }
    free(ids);
    return status;
}

static dp_status hash_examples(dp_corpus_reader *reader, int64_t block, uint64_t *hash,
                               dp_error *err) {
    int64_t end = dp_min((block + 1) * BLOCK_EXAMPLES, reader->corpus->examples);
    for (int64_t example = block * BLOCK_EXAMPLES; example < end; example++) {
        dp_example_entry entry;
        DP_TRY(dp_corpus_find_example(reader, example, &entry, err));
        *hash = XXH3_64bits_withSeed(&entry, sizeof entry, *hash);
    }
    return DP_OK;
}

static dp_status hash_text(dp_corpus_reader reader, int64_t block, uint64_t *hash, dp_error *err) {
    int64_t index_block = block - token_blocks(reader.corpus);
    uint64_t chain = *hash;
    dp_status status = index_block < 0 ? hash_ids(&reader, block, &chain, err)
                                       : hash_examples(&reader, index_block, &chain, err);
    dp_corpus_reader_close(&reader);
    *hash = status == DP_OK ? chain : *hash;
    return status;
}

dp_status dp_corpus_hash_block(const dp_corpus *corpus, int64_t block, uint64_t *hash,
                               dp_error *err) {
    /* An id beyond the vocabulary is for training to refuse, if it ever comes to it. */
    const dp_corpus any_ids = {.name = corpus->name,
                               .undecoded = corpus->undecoded,
                               .files = corpus->files,
                               .file_count = corpus->file_count,
                               .is_text = corpus->is_text,
                               .tokens = corpus->tokens,
                               .examples = corpus->examples,
                               .vocabulary = INT32_MAX};
    dp_status status =
        hash_text((dp_corpus_reader){&any_ids, .avoids_mappings = true}, block, hash, err);
    /* A token file that was moved or deleted is still mapped. */
    return status == DP_FAULT ? hash_text((dp_corpus_reader){&any_ids}, block, hash, err) : status;
}
