#include "trainer/data/tables/sheet_text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "common/units.h"
#include "trainer/formats/signature.h"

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

static dp_status decode(dp_text *text, dp_text_source source, dp_error *err) {
    const char *wrong_format =
        dp_describe_wrong_format(DP_GIVEN_AS_TABLE, text->data, text->length);
    if (wrong_format)
        return dp_fail(err, DP_BAD_INPUT, "%s is %s", source.file, wrong_format);
    return dp_text_decode(text, source, err);
}

dp_status dp_sheet_text_read(const dp_data_file *file, const char *encoding, dp_ticker ticker,
                             dp_text *text, dp_error *err) {
    gzFile stream = gzopen(file->path, "rbe");
    if (!stream)
        return dp_fail(err, DP_FAULT, "cannot read %s: %s", file->name, strerror(errno));
    dp_text_add(text, "%s", "");
    dp_status status = read_all(stream, file->name, ticker, text, err);
    gzclose(stream);
    return status == DP_OK ? decode(text, dp_data_text_source(file, encoding), err) : status;
}
