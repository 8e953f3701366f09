/* Reads text and JSON Lines, plain or gzipped, as UTF-8 in chunks that can be tokenized apart. */
#pragma once

#include "common/encoding.h"
#include "common/ticker.h"
#include "trainer/data/files/file_list.h"
#include "trainer/tokenizer/tokenizer.h"

/* Starts zeroed, and may be filled again and again. The owner frees text.data. */
typedef struct {
    const dp_data_file *file; /* NULL after the last chunk. */
    int64_t first_line;       /* From 1. */
    dp_text text;
} dp_chunk;

/* Starts zeroed but for the first four. */
typedef struct {
    const dp_file_list *list;
    const dp_tokenizer *tokenizer;
    int64_t chunk_bytes; /* A chunk is larger only where it cannot be cut sooner. */
    dp_ticker ticker;

    int64_t bytes_read; /* Of the files as they are stored. */
    int64_t bytes_before_file;
    int next_file;
    struct gzFile_s *stream; /* NULL between files. */
    bool is_verbatim;        /* Its bytes are its tokens. */
    dp_text_decoder decoder;
    int64_t line;
    dp_text rest;
} dp_chunker;

dp_status dp_chunker_next(dp_chunker *chunker, dp_chunk *chunk, dp_error *err);
void dp_chunker_close(dp_chunker *chunker);
