#include "trainer/tokenizer/unicode.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "common/alloc.h"
#include "trainer/tokenizer/unicode_tables.h"

size_t dp_utf8_next(dp_span text, size_t at, int32_t *code) {
    if (at >= text.length)
        return 0;
    const uint8_t *bytes = (const uint8_t *)text.data + at;
    *code = *bytes;
    if (*code < 0x80)
        return 1;
    return (size_t)dp_max(0, utf8proc_iterate(bytes, (utf8proc_ssize_t)(text.length - at), code));
}

size_t dp_utf8_previous(dp_span text, size_t at, int32_t *code) {
    for (size_t length = 1; length <= 4 && length <= at; length++)
        if (!dp_utf8_continues(text.data[at - length]))
            return dp_utf8_next(text, at - length, code) == length ? length : 0;
    return 0;
}

static const code_range *find_range(const code_range *ranges, int count, int32_t code) {
    if (code < ranges->first)
        return NULL;
    for (; count > 1; count -= count / 2)
        ranges += ranges[count / 2].first <= code ? count / 2 : 0;
    return code <= ranges->last ? ranges : NULL;
}

static int32_t stand_in(int32_t code) {
    const code_range *range = find_range(newer_codes, DP_COUNT(newer_codes), code);
    return range ? range->stand_in : code;
}

char dp_unicode_class(int32_t code) {
    return utf8proc_category_string(stand_in(code))[0];
}

bool dp_unicode_is_space(int32_t code) {
    return (code >= '\t' && code <= '\r') || code == 0x85 || dp_unicode_class(code) == 'Z';
}

bool dp_unicode_is_word(int32_t code) {
    const char *category = utf8proc_category_string(stand_in(code));
    bool is_joiner = code == 0x200c || code == 0x200d;
    bool is_enclosed_letter = (code >= 0x24b6 && code <= 0x24e9) ||
                              (code >= 0x1f130 && code <= 0x1f189 && (code - 0x1f130) % 32 < 26);
    return strchr("LM", *category) || strstr("Nd Nl Pc", category) || is_joiner ||
           is_enclosed_letter;
}

size_t dp_skip_forward(dp_span text, size_t at, bool (*skips)(int32_t code)) {
    int32_t code;
    for (size_t length; (length = dp_utf8_next(text, at, &code)) && skips(code);)
        at += length;
    return at;
}

size_t dp_skip_back(dp_span text, size_t at, bool (*skips)(int32_t code)) {
    int32_t code;
    for (size_t length; (length = dp_utf8_previous(text, at, &code)) && skips(code);)
        at -= length;
    return at;
}

dp_span dp_unicode_for_patterns(dp_span text, dp_text *room) {
    room->length = 0;
    int32_t code;
    for (size_t at = dp_skip_ascii(text.data, text.length, 0), length;
         (length = dp_utf8_next(text, at, &code));
         at = dp_skip_ascii(text.data, text.length, at + length)) {
        int32_t old = stand_in(code);
        if (old == code)
            continue;
        if (!room->length)
            dp_text_add_bytes(room, text.data, text.length);
        utf8proc_encode_char(old, (uint8_t *)room->data + at);
    }
    return room->length ? (dp_span){room->data, room->length} : text;
}

bool dp_unicode_is_stable(int32_t code) {
    return !find_range(unstable_codes, DP_COUNT(unstable_codes), code);
}

static bool is_unstable(int32_t code) {
    return !dp_unicode_is_stable(code);
}

static int64_t combining_class(int32_t code) {
    return utf8proc_get_property(code)->combining_class;
}

static int compare_keys(const void *a, const void *b) {
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

/* A stable sort by combining class. utf8proc's own is quadratic. */
static void sort_marks(int32_t *marks, int64_t count) {
    enum { CODE_BITS = 21, PLACE_BITS = 33 };
    int64_t *keys = DP_NEW_ARRAY(int64_t, count);
    for (int64_t i = 0; i < count; i++)
        keys[i] = (combining_class(marks[i]) << PLACE_BITS | i) << CODE_BITS | marks[i];
    qsort(keys, (size_t)count, sizeof *keys, compare_keys);
    for (int64_t i = 0; i < count; i++)
        marks[i] = (int32_t)(keys[i] & ((1 << CODE_BITS) - 1));
    free(keys);
}

static void add_normalized(dp_span text, dp_text *out) {
    enum { MOST_PARTS = 4 }; /* Of a character; none has more than two for each of its bytes. */
    int32_t *codes = DP_NEW_ARRAY(int32_t, 2 * text.length + MOST_PARTS), code;
    int64_t count = 0;
    for (size_t at = 0, length; (length = dp_utf8_next(text, at, &code)); at += length)
        count += utf8proc_decompose_char(code, codes + count, MOST_PARTS, UTF8PROC_COMPOSE, NULL);
    for (int64_t start = 0, end = 0; end <= count; end++) {
        if (end < count && combining_class(codes[end]))
            continue;
        if (end - start > 1)
            sort_marks(codes + start, end - start);
        start = end + 1;
    }
    int64_t bytes = utf8proc_reencode(codes, count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    dp_text_add_bytes(out, codes, (size_t)bytes);
    free(codes);
}

/* Where to start normalizing for the unstable character at `at`: at the one before, unless that is
 * a mark or a Todhri letter, which only later versions would move or join. */
static size_t start_of_cluster(dp_span text, size_t at) {
    int32_t code = 0;
    size_t length = dp_utf8_previous(text, at, &code);
    return combining_class(code) || (code >= 0x105c0 && code <= 0x105ff) ? at : at - length;
}

dp_span dp_unicode_nfc(dp_span text, dp_text *room) {
    room->length = 0;
    int32_t code;
    size_t done = 0;
    for (size_t at = dp_skip_ascii(text.data, text.length, 0), length;
         (length = dp_utf8_next(text, at, &code));) {
        size_t end = at + length;
        if (is_unstable(code)) {
            size_t start = start_of_cluster(text, at);
            dp_text_add_bytes(room, text.data + done, start - done);
            done = end = dp_skip_forward(text, end, is_unstable);
            add_normalized(dp_span_part(text, start, end), room);
        }
        at = dp_skip_ascii(text.data, text.length, end);
    }
    if (!done)
        return text;
    dp_text_add_bytes(room, text.data + done, text.length - done);
    return (dp_span){room->data, room->length};
}
