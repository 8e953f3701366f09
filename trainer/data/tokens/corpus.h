/* Files as one run of tokens: in sorted order, joined, with nothing added. They are token files,
 * which are mapped, or plain text, in which each byte is a token. */
#pragma once

#include "trainer/data/files/file_list.h"
#include "trainer/data/files/mapping.h"
#include "trainer/data/formats/token_file.h"

typedef struct {
    char *name, *path;
    int64_t bytes;
    dp_token_header header;
    dp_mapping mapping;
    int64_t first_token, first_example;
} dp_corpus_file;

typedef struct {
    char *name; /* For messages. */
    dp_corpus_file *files;
    int file_count;
    dp_file_list undecoded; /* Text whose bytes are its tokens, and must be UTF-8. */
    bool is_text;           /* Each byte is a token. */
    int64_t tokens;
    int64_t examples, longest, left_out; /* As in dp_token_header, over all files. */
    int64_t vocabulary;                  /* Reading an id of this or more is an error. */
    uint64_t fingerprint;                /* See dp_data_source. */
} dp_corpus;

/* `list` is finished and not empty. The caller closes *out, also on failure. */
dp_status dp_corpus_open(const dp_file_list *list, int64_t vocabulary, dp_ticker ticker,
                         dp_corpus **out, dp_error *err);
/* Accepts NULL. */
void dp_corpus_close(dp_corpus *corpus);
