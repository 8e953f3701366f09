/* Files as one stream of tokens: in sorted order, joined, with nothing added. They are
 * token files, which are mapped, or plain text, in which token = byte. A corpus of tables or
 * arrays has rows instead. */
#pragma once

#include "trainer/data/files/file_list.h"
#include "trainer/data/files/mapping.h"
#include "trainer/data/files/token_file.h"
#include "trainer/data/tables/rows.h"

typedef struct {
    char *name, *path;
    dp_token_layout layout;
    dp_mapping mapping;
    int64_t first_token, first_example;
} dp_corpus_file;

typedef struct {
    char *name; /* For messages. */
    dp_corpus_file *files;
    int file_count;
    dp_file_list sources;   /* What its cached tokens or its rows in memory were made from. */
    dp_file_list undecoded; /* Text whose bytes are its tokens, and must be UTF-8. */
    dp_rows *rows;
    bool is_text;
    int64_t tokens;
    int64_t examples, longest, left_out; /* As in dp_token_layout, over all files. */
    int64_t vocabulary;                  /* Reading an id of this or more is an error. */
    uint64_t
        fingerprint; /* Of the ids as they are stored, not of names. It samples large streams. */
    _Atomic int holders;
} dp_corpus;

/* `list` is finished and not empty. The caller releases *out, also on failure. */
dp_status dp_corpus_open(const dp_file_list *list, int64_t vocabulary, dp_ticker ticker,
                         dp_corpus **out, dp_error *err);
/* Copies those of the files that training does not read itself into its sources. */
void dp_corpus_add_sources(dp_corpus *corpus, const dp_file_list *list);
/* Each holder releases it, so that a thread that is stuck in a read keeps it alive. */
dp_corpus *dp_corpus_hold(dp_corpus *corpus);
/* Accepts NULL. */
void dp_corpus_release(dp_corpus *corpus);

/* What its length is counted in: "bytes", "tokens", "examples" or "rows". */
const char *dp_corpus_unit(const dp_corpus *corpus);
/* That length; 0 for NULL. */
int64_t dp_corpus_size(const dp_corpus *corpus);
