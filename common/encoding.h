/* From a file's bytes to UTF-8. A byte order mark decides, and is dropped; without one, the
 * encoding that the user named decides, which is UTF-8 by default. Nothing is guessed. */
#pragma once

#include "common/error.h"
#include "common/text.h"

/* All three are borrowed. */
typedef struct {
    const char *file;     /* Messages name it. */
    const char *encoding; /* A name that iconv knows, or NULL for UTF-8. */
    const char *setting;  /* The key or flag that names the encoding; NULL if there is none. */
} dp_text_source;

/* Replaces a whole file's bytes with its text. Bytes that are not text in that encoding, and zeros,
 * are bad input, with their file and line. The caller frees the text, also on failure. */
dp_status dp_text_decode(dp_text *text, dp_text_source source, dp_error *err);
/* Reads a file of at most `limit` bytes into an empty `text`, and decodes it. */
dp_status dp_text_file_read(const char *path, int64_t limit, dp_text *text, dp_error *err);

/* It decodes a file that comes in pieces, and lets zeros pass. Starts zeroed but for the source. */
typedef struct {
    dp_text_source source;
    const char *encoding; /* NULL until the first bytes have decided it. */
    bool has_mark;
    void *converter; /* NULL for UTF-8. */
    dp_text pending; /* The start of a character that the last piece cut. */
    int64_t lines;   /* That many have ended so far. */
    bool ends_in_cr;
} dp_text_decoder;

/* Appends the piece's text to `out`. On failure, that is the text before the bad byte. */
dp_status dp_text_decoder_add(dp_text_decoder *decoder, const void *bytes, size_t length,
                              bool is_last, dp_text *out, dp_error *err);
void dp_text_decoder_close(dp_text_decoder *decoder);

/* Refuses a name that iconv does not know, or with which it would change a backslash. */
dp_status dp_encoding_check(const char *name, dp_error *err);
/* NULL counts as UTF-8. */
bool dp_encoding_is_utf8(const char *name);
/* Chooses a file's encoding by its first bytes, or else takes `named`, which may be NULL. */
const char *dp_encoding_of_file(const void *head, size_t length, const char *named);
/* The length of UTF-8's mark if the bytes start with it, and else 0. */
size_t dp_utf8_mark_length(const char *bytes, size_t length);
/* Returns the end of the run of ASCII that starts at `at`. */
size_t dp_skip_ascii(const char *bytes, size_t length, size_t at);
/* How many of the first bytes are whole, valid characters. */
size_t dp_utf8_prefix_length(const char *bytes, size_t length);
/* How many lines end in the text, with LF, CRLF or CR. */
int64_t dp_count_line_ends(const char *text, size_t length);
