#include "common/encoding.h"

#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

#include "common/files.h"

enum { LONGEST_CHARACTER = 4 }; /* That is in UTF-8. No byte order mark is longer. */

typedef struct {
    const char *bytes;
    size_t length;
    const char *encoding;
} mark;

/* UTF-32LE's mark starts with UTF-16LE's, so it comes before that. */
static const mark marks[] = {{"\xef\xbb\xbf", 3, "UTF-8"},
                             {"\xff\xfe\0\0", 4, "UTF-32LE"},
                             {"\0\0\xfe\xff", 4, "UTF-32BE"},
                             {"\xff\xfe", 2, "UTF-16LE"},
                             {"\xfe\xff", 2, "UTF-16BE"}};

static const mark *find_mark(const void *bytes, size_t length) {
    for (int i = 0; i < DP_COUNT(marks); i++) {
        if (length >= marks[i].length && memcmp(bytes, marks[i].bytes, marks[i].length) == 0)
            return &marks[i];
    }
    return NULL;
}

size_t dp_utf8_mark_length(const char *bytes, size_t length) {
    return find_mark(bytes, length) == &marks[0] ? marks[0].length : 0;
}

bool dp_encoding_is_utf8(const char *name) {
    return !name || strcasecmp(name, "utf-8") == 0 || strcasecmp(name, "utf8") == 0;
}

const char *dp_encoding_of_file(const void *head, size_t length, const char *named) {
    const mark *found = find_mark(head, length);
    return found ? found->encoding : dp_encoding_is_utf8(named) ? "UTF-8" : named;
}

/* To iconv, an empty name means the locale's encoding, and //IGNORE drops bad bytes. */
static void *open_converter(const char *name) {
    if (!name[0] || strchr(name, '/'))
        return NULL;
    iconv_t converter = iconv_open("UTF-8", name);
    return (intptr_t)converter == -1 ? NULL : converter;
}

/* Strict Shift JIS has a yen sign in the backslash's place, which would undo JSON's escapes. */
static bool replaces_backslash(iconv_t converter) {
    char sample[] = "A\\", decoded[16] = "", *in = sample, *out = decoded;
    size_t left = strlen(sample), room = sizeof decoded - 1;
    iconv(converter, &in, &left, &out, &room);
    return decoded[0] == 'A' && decoded[1] && decoded[1] != '\\';
}

dp_status dp_encoding_check(const char *name, dp_error *err) {
    void *converter = open_converter(name);
    if (!converter)
        return dp_fail(err, DP_BAD_INPUT, "'%.80s' is not an encoding that `iconv -l` lists", name);
    bool is_harmful = replaces_backslash(converter);
    iconv_close(converter);
    if (is_harmful)
        return dp_fail(err, DP_BAD_INPUT,
                       "'%.80s' would turn every backslash into another sign; for Shift JIS as "
                       "Windows and Excel write it, name cp932",
                       name);
    return DP_OK;
}

size_t dp_skip_ascii(const char *bytes, size_t length, size_t at) {
    for (uint64_t eight; at + sizeof eight <= length; at += sizeof eight) {
        memcpy(&eight, bytes + at, sizeof eight);
        if (eight & UINT64_C(0x8080808080808080))
            break;
    }
    while (at < length && (uint8_t)bytes[at] < 0x80)
        at++;
    return at;
}

size_t dp_utf8_prefix_length(const char *bytes, size_t length) {
    size_t at = 0;
    while ((at = dp_skip_ascii(bytes, length, at)) < length) {
        utf8proc_int32_t unused = 0;
        utf8proc_ssize_t step = utf8proc_iterate((const utf8proc_uint8_t *)bytes + at,
                                                 (utf8proc_ssize_t)(length - at), &unused);
        if (step < 0)
            break;
        at += (size_t)step;
    }
    return at;
}

int64_t dp_count_line_ends(const char *text, size_t length) {
    int64_t count = 0;
    const char *end = text + length;
    for (const char *at = text; (at = memchr(at, '\n', (size_t)(end - at))); at++)
        count++;
    for (const char *at = text; (at = memchr(at, '\r', (size_t)(end - at))); at++)
        count += at + 1 == end || at[1] != '\n';
    return count;
}

static dp_status refuse(const dp_text_decoder *d, int64_t line, const char *culprit,
                        dp_error *err) {
    dp_error_set(err, "%s:%" PRId64 ": it is not %s text: it has %s", d->source.file, line,
                 d->encoding, culprit);
    if (d->has_mark)
        return dp_fail(err, DP_BAD_INPUT,
                       "%s, and its byte order mark%s%s names that encoding; correct that line",
                       err->message, d->source.setting ? ", which overrides " : "",
                       d->source.setting ? d->source.setting : "");
    if (!d->source.setting)
        return dp_fail(err, DP_BAD_INPUT, "%s; save the file as UTF-8", err->message);
    return dp_fail(err, DP_BAD_INPUT,
                   "%s; correct that line, or if the whole file has another encoding, such as "
                   "windows-1252 or utf-16le, name it in %s",
                   err->message, d->source.setting);
}

static void drop_pending(dp_text_decoder *d, size_t count) {
    d->pending.length -= count;
    memmove(d->pending.data, d->pending.data + count, d->pending.length + 1);
}

static dp_status choose_encoding(dp_text_decoder *d, dp_error *err) {
    const mark *found = find_mark(d->pending.data, d->pending.length);
    d->encoding = dp_encoding_of_file(d->pending.data, d->pending.length, d->source.encoding);
    d->has_mark = found != NULL;
    drop_pending(d, found ? found->length : 0);
    if (dp_encoding_is_utf8(d->encoding))
        return DP_OK;
    if (dp_encoding_check(d->encoding, err) != DP_OK)
        return dp_fail(err, DP_BAD_INPUT, "%s: %s", d->source.file, err->message);
    d->converter = open_converter(d->encoding);
    return DP_OK;
}

/* These two decode what they can, and say whether more bytes could complete the rest. */
static bool take_utf8(dp_text_decoder *d, dp_text *out) {
    size_t valid = dp_utf8_prefix_length(d->pending.data, d->pending.length);
    dp_text_add_bytes(out, d->pending.data, valid);
    drop_pending(d, valid);
    return d->pending.length < LONGEST_CHARACTER;
}

/* The last round has no input, and gives up a letter that waits for its accent. */
static bool take_other(dp_text_decoder *d, bool is_last, dp_text *out) {
    char block[16 * DP_KIB], *from = d->pending.data;
    size_t unread = d->pending.length;
    int problem = E2BIG;
    for (bool flushes = false; problem == E2BIG || (!problem && is_last && !flushes);) {
        char *to = block;
        size_t room = sizeof block;
        flushes = !problem;
        size_t result = iconv(d->converter, flushes ? NULL : &from, &unread, &to, &room);
        problem = result == (size_t)-1 ? errno : 0;
        dp_text_add_bytes(out, block, sizeof block - room);
    }
    drop_pending(d, d->pending.length - unread);
    return problem != EILSEQ;
}

static void count_lines(dp_text_decoder *d, const char *text, size_t length) {
    if (length == 0)
        return;
    d->lines += dp_count_line_ends(text, length) - (d->ends_in_cr && text[0] == '\n');
    d->ends_in_cr = text[length - 1] == '\r';
}

dp_status dp_text_decoder_add(dp_text_decoder *d, const void *bytes, size_t length, bool is_last,
                              dp_text *out, dp_error *err) {
    size_t before = out->length;
    dp_text_add_bytes(out, "", 0);
    dp_text_add_bytes(&d->pending, bytes, length);
    if (!d->encoding && d->pending.length < LONGEST_CHARACTER && !is_last)
        return DP_OK;
    if (!d->encoding)
        DP_TRY(choose_encoding(d, err));
    bool may_go_on = d->converter ? take_other(d, is_last, out) : take_utf8(d, out);
    count_lines(d, out->data + before, out->length - before);
    if (d->pending.length == 0 || (may_go_on && !is_last))
        return DP_OK;
    char culprit[32];
    snprintf(culprit, sizeof culprit, "the byte 0x%02X", (uint8_t)d->pending.data[0]);
    return refuse(d, d->lines + 1, culprit, err);
}

void dp_text_decoder_close(dp_text_decoder *d) {
    if (d->converter)
        iconv_close(d->converter);
    free(d->pending.data);
    *d = (dp_text_decoder){0};
}

dp_status dp_text_decode(dp_text *text, dp_text_source source, dp_error *err) {
    dp_text_decoder d = {source, .pending = *text};
    *text = (dp_text){0};
    dp_status status = dp_text_decoder_add(&d, "", 0, true, text, err);
    size_t to_zero = strlen(text->data);
    if (to_zero < text->length)
        status = refuse(&d, dp_count_line_ends(text->data, to_zero) + 1, "a zero byte", err);
    dp_text_decoder_close(&d);
    return status;
}

dp_status dp_text_file_read(const char *path, int64_t limit, dp_text *text, dp_error *err) {
    DP_TRY(dp_file_read(path, limit, text, err));
    return dp_text_decode(text, (dp_text_source){path}, err);
}
