#include "trainer/data/rows/sheet_text.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>
#include <zlib.h>

#include "common/alloc.h"
#include "common/units.h"

static const int64_t largest_table = DP_GIB;

static dp_status read_all(gzFile stream, const char *name, dp_ticker ticker, dp_text *text,
                          dp_error *err) {
    char piece[1 << 16];
    for (int length = 0; (length = gzread(stream, piece, sizeof piece)) > 0;) {
        dp_text_add_bytes(text, piece, (size_t)length);
        if ((int64_t)text->length > largest_table)
            return dp_fail(err, DP_BAD_INPUT,
                           "%s is larger than a table's limit of %s; cut it into several files, or "
                           "save it as .npy, which need not fit in memory",
                           name, dp_size_label(largest_table).text);
        DP_TRY(dp_tick(ticker, err));
    }
    int problem = Z_OK;
    gzerror(stream, &problem);
    if (problem == Z_ERRNO)
        return dp_fail(err, DP_FAULT, "cannot read %s: %s", name, strerror(errno));
    return problem == Z_OK ? DP_OK : dp_fail(err, DP_BAD_INPUT, "%s is a damaged gzip file", name);
}

static bool is_utf8(const dp_text *text) {
    const utf8proc_uint8_t *bytes = (const utf8proc_uint8_t *)text->data;
    utf8proc_ssize_t length = (utf8proc_ssize_t)text->length, step = 0;
    utf8proc_int32_t unused = 0;
    for (utf8proc_ssize_t at = 0; step >= 0 && at < length; at += step)
        step = bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, length - at, &unused);
    return step >= 0;
}

/* NULL for UTF-8. Without a mark, UTF-16 shows by the zero beside its first character. */
static const char *encoding_of(const dp_text *text) {
    const char *start = text->data;
    if (text->length >= 2 && (dp_starts_with(start, "\xff\xfe") || (start[0] && !start[1])))
        return "UTF-16LE";
    if (text->length >= 2 && (dp_starts_with(start, "\xfe\xff") || (!start[0] && start[1])))
        return "UTF-16BE";
    return is_utf8(text) ? NULL : "WINDOWS-1252";
}

static bool recode(dp_text *text, const char *encoding) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return false;
    size_t capacity = 3 * text->length + 1, unread = text->length, room = capacity;
    char *recoded = dp_alloc(capacity, 1), *from = text->data, *to = recoded;
    iconv(converter, &from, &unread, &to, &room);
    iconv_close(converter);
    free(text->data);
    *text = (dp_text){recoded, capacity - room, capacity};
    return unread == 0;
}

static dp_status decode(dp_text *text, const char *name, dp_error *err) {
    static const char mark[] = "\xef\xbb\xbf";
    if (dp_starts_with(text->data, "PK\3\4") || dp_starts_with(text->data, "\xd0\xcf\x11\xe0"))
        return dp_fail(err, DP_BAD_INPUT,
                       "%s is a workbook or a ZIP archive; save the sheet as CSV", name);
    if (dp_starts_with(text->data, "version https://git-lfs"))
        return dp_fail(err, DP_BAD_INPUT,
                       "%s is a Git LFS pointer, not the data; run `git lfs pull`", name);
    const char *encoding = encoding_of(text);
    if ((encoding && !recode(text, encoding)) || strlen(text->data) != text->length)
        return dp_fail(err, DP_BAD_INPUT, "%s is not a table in UTF-8 or UTF-16 text", name);
    if (dp_starts_with(text->data, mark)) {
        text->length -= strlen(mark);
        memmove(text->data, text->data + strlen(mark), text->length + 1);
    }
    return DP_OK;
}

dp_status dp_sheet_text_read(const dp_data_file *file, dp_ticker ticker, dp_text *text,
                             dp_error *err) {
    gzFile stream = gzopen(file->path, "rbe");
    if (!stream)
        return dp_fail(err, DP_FAULT, "cannot read %s: %s", file->name, strerror(errno));
    dp_text_add(text, "%s", "");
    dp_status status = read_all(stream, file->name, ticker, text, err);
    gzclose(stream);
    return status == DP_OK ? decode(text, file->name, err) : status;
}
