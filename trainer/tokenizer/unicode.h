/* UTF-8, and Unicode as the `tokenizers` library knows it: version 16 in patterns and version 9 in
 * NFC, whichever versions this machine's PCRE2 and utf8proc have. */
#pragma once

#include "common/encoding.h"

/* Bytes that belong to someone else. */
typedef struct {
    const char *data;
    size_t length;
} dp_span;

static inline dp_span dp_span_part(dp_span text, size_t start, size_t end) {
    return (dp_span){text.data + start, end - start};
}

static inline bool dp_utf8_continues(char byte) {
    return ((uint8_t)byte & 0xc0) == 0x80;
}

/* The length of the character that starts at `at`, or ends there; 0 if no valid one does. */
size_t dp_utf8_next(dp_span text, size_t at, int32_t *code);
size_t dp_utf8_previous(dp_span text, size_t at, int32_t *code);
/* How many of the first bytes are whole, valid characters. */
static inline size_t dp_utf8_valid_length(dp_span text) {
    return dp_utf8_prefix_length(text.data, text.length);
}

/* The first letter of the general category: 'L', 'M', 'N', ...; 'C' if it is unassigned. */
char dp_unicode_class(int32_t code);
bool dp_unicode_is_space(int32_t code);
/* As \w in Rust. */
bool dp_unicode_is_word(int32_t code);
/* Where the run of such characters that starts at `at` ends, or the one that ends there starts. */
size_t dp_skip_forward(dp_span text, size_t at, bool (*skips)(int32_t code));
size_t dp_skip_back(dp_span text, size_t at, bool (*skips)(int32_t code));

/* These take valid text, and return it, or a changed copy that lies in `room`. */

/* Replaces characters that PCRE2 may not know with old ones of the same category and length. */
dp_span dp_unicode_for_patterns(dp_span text, dp_text *room);
dp_span dp_unicode_nfc(dp_span text, dp_text *room);
/* Whether NFC never changes or moves this character, nor joins it to the one before. */
bool dp_unicode_is_stable(int32_t code);
