/* What the formats that are text have in common: a file, plain or gzipped and in any encoding, is
 * read as UTF-8 in chunks. The format only says where it may be cut. */
#pragma once

#include "trainer/data/formats/format.h"

/* For a format's `inspect`. It fills in what the file's head says about its encoding. `start` gets
 * the first characters, and the caller frees them, also on failure. */
dp_status dp_inspect_text(dp_data_file *file, const dp_file_head *head, const char *encoding,
                          dp_text *start, dp_error *err);

typedef struct {
    /* Gives a late place to cut the text, or 0. An earlier call saw the first `seen` bytes. */
    size_t (*find_cut)(const dp_tokenizer *tokenizer, const dp_text *text, size_t seen);
    /* Optional. It may refuse text that has grown this long without a place to cut. */
    dp_status (*check_uncut)(const char *text, size_t length, dp_error *err);
    bool is_verbatim; /* The bytes are passed on without being decoded. */
} dp_text_rules;

/* For a format's `open`. The other two go into its descriptor as they are. */
dp_status dp_text_reader_open(const dp_data_file *file, const dp_chunk_options *options,
                              dp_text_rules rules, void **reader, dp_error *err);
dp_status dp_text_reader_next_chunk(void *reader, dp_chunk *chunk, dp_error *err);
void dp_text_reader_close(void *reader);
