#include "trainer/data/files/utf8_check.h"

#include <stdlib.h>
#include <zlib.h>

static bool starts_within_a_character(const dp_data_file *file) {
    gzFile stream = gzopen(file->path, "rbe");
    int first = stream ? gzgetc(stream) : 0;
    if (stream)
        gzclose(stream);
    return dp_continues_character(first);
}

/* *is_cut says whether the file before may have ended within a character, and then whether this one
 * may. A file that cannot be read is reported when it is opened for good. */
static dp_status check_file(const dp_data_file *file, const dp_data_file *next, int64_t wanted,
                            bool *is_cut, dp_ticker ticker, dp_error *err) {
    gzFile stream = gzopen(file->path, "rbe");
    dp_text_decoder decoder = {dp_data_text_source(file, NULL)};
    dp_text text = {0};
    dp_status status = DP_OK;
    char block[64 * DP_KIB];
    int length = -1;
    for (int64_t done = 0; stream && status == DP_OK && done < wanted; done += length) {
        length = gzread(stream, block, (unsigned)dp_min(wanted - done, sizeof block));
        if (length <= 0)
            break;
        int cut = 0;
        while (*is_cut && done == 0 && cut < dp_min(length, 3) &&
               dp_continues_character(block[cut]))
            cut++;
        text.length = 0;
        status =
            dp_text_decoder_add(&decoder, block + cut, (size_t)(length - cut), false, &text, err);
        status = status == DP_OK ? dp_tick(ticker, err) : status;
    }
    int problem = Z_OK;
    if (stream) {
        gzerror(stream, &problem);
        gzclose(stream);
    }
    *is_cut = length != 0 || problem != Z_OK ||
              ((decoder.pending.length > 0 || !decoder.encoding) && next &&
               starts_within_a_character(next));
    if (status == DP_OK && !*is_cut)
        status = dp_text_decoder_add(&decoder, "", 0, true, &text, err);
    dp_text_decoder_close(&decoder);
    free(text.data);
    return status;
}

dp_status dp_check_utf8_files(const dp_file_list *list, int64_t bytes_each, dp_ticker ticker,
                              dp_error *err) {
    bool is_cut = false;
    for (int i = 0; i < list->count; i++) {
        const dp_data_file *file = &list->files[i], *next = i + 1 < list->count ? file + 1 : NULL;
        dp_status status = check_file(file, next, bytes_each, &is_cut, ticker, err);
        if (status == DP_BAD_INPUT)
            dp_error_set(err, "%s. To train on any bytes, set data.tokenizer=bytes", err->message);
        DP_TRY(status);
    }
    return DP_OK;
}
