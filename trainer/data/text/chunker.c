#include "trainer/data/text/chunker.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "common/units.h"
#include "trainer/data/text/json_line.h"
#include "trainer/tokenizer/encoder.h"

static const int64_t longest_chunk = DP_GIB;

static const dp_data_file *current_file(const dp_chunker *c) {
    return &c->list->files[c->next_file - 1];
}

static dp_status check_stream(const dp_chunker *c, dp_error *err) {
    int code = Z_OK;
    gzerror(c->stream, &code);
    const char *name = current_file(c)->name;
    if (code == Z_OK)
        return DP_OK;
    if (code == Z_ERRNO)
        return dp_fail(err, DP_FAULT, "cannot read %s: %s", name, strerror(errno));
    return dp_fail(err, DP_BAD_INPUT, "%s is a gzip file that is %s", name,
                   code == Z_BUF_ERROR ? "cut short" : "damaged");
}

/* Appends up to `wanted` bytes; fewer only at the file's end. */
static dp_status read_more(dp_chunker *c, int64_t wanted, dp_text *text, dp_error *err) {
    char block[64 * DP_KIB];
    for (int got = 1; wanted > 0 && got > 0; wanted -= got) {
        got = gzread(c->stream, block, (unsigned)dp_min(wanted, sizeof block));
        DP_TRY(check_stream(c, err));
        size_t length = (size_t)dp_max(got, 0);
        if (c->is_verbatim)
            dp_text_add_bytes(text, block, length);
        else
            DP_TRY(dp_text_decoder_add(&c->decoder, block, length, gzeof(c->stream), text, err));
    }
    c->bytes_read = c->bytes_before_file + gzoffset(c->stream);
    return dp_tick(c->ticker, err);
}

static dp_status open_next_file(dp_chunker *c, dp_error *err) {
    const dp_data_file *file = &c->list->files[c->next_file++];
    c->is_verbatim =
        file->kind == DP_HOLDS_TEXT && file->is_utf8 && dp_tokenizer_is_bytes(c->tokenizer);
    if (file->kind == DP_HOLDS_TEXT && file->is_binary && !c->is_verbatim)
        return dp_fail(err, DP_BAD_INPUT,
                       "%s is not text; if it holds token ids, its name must end in .bin, and if "
                       "it is UTF-16, set data.encoding",
                       file->name);
    c->stream = gzopen(file->path, "rbe");
    if (!c->stream)
        return dp_fail(err, DP_FAULT, "cannot read %s: %s", file->name, strerror(errno));
    gzbuffer(c->stream, 128 * DP_KIB);
    if (c->is_verbatim && !c->list->keeps_marks)
        gzseek(c->stream, file->mark_bytes, SEEK_SET);
    c->line = 1;
    c->rest.length = 0;
    dp_text_add_bytes(&c->rest, "", 0);
    c->decoder.source = dp_data_text_source(file, c->list->encoding);
    return DP_OK;
}

static dp_status close_file(dp_chunker *c, dp_error *err) {
    const dp_data_file *file = current_file(c);
    gzclose(c->stream);
    c->stream = NULL;
    dp_text_decoder_close(&c->decoder);
    c->bytes_read = c->bytes_before_file += file->bytes;
    if (dp_data_file_has_changed(file))
        return dp_fail(err, DP_FAULT, "%s changed while it was being read", file->name);
    return DP_OK;
}

/* A late place to cut, or 0. Before `fresh` there is none, but perhaps close to it. */
static size_t find_cut(const dp_chunker *c, const dp_text *text, size_t fresh) {
    if (current_file(c)->kind == DP_HOLDS_JSON_LINES) {
        const char *end = memrchr(text->data + fresh, '\n', text->length - fresh);
        end = end ? end : memrchr(text->data + fresh, '\r', text->length - fresh);
        return end ? (size_t)(end + 1 - text->data) : 0;
    }
    const int64_t margin = 1024;
    int64_t starts[] = {(int64_t)text->length - margin, (int64_t)fresh - margin};
    for (int i = 0; i < DP_COUNT(starts); i++) {
        size_t cut = dp_tokenizer_next_cut(c->tokenizer, text->data, text->length,
                                           (size_t)dp_max(starts[i], 1));
        if (cut < text->length)
            return cut;
    }
    return 0;
}

static dp_status fill(dp_chunker *c, dp_text *text, dp_error *err) {
    size_t cut = 0;
    while (cut == 0) {
        size_t fresh = text->length;
        if (current_file(c)->kind == DP_HOLDS_JSON_LINES &&
            dp_json_line_check_length(text->data, fresh, err) != DP_OK) {
            dp_error_prefix(err, "%s:%lld", current_file(c)->name, (long long)c->line);
            return DP_BAD_INPUT;
        }
        if ((int64_t)fresh > longest_chunk)
            return dp_fail(err, DP_BAD_INPUT,
                           "%s:%lld: the next %s have no place where they can be cut for this "
                           "tokenizer; split the file",
                           current_file(c)->name, (long long)c->line,
                           dp_size_label(longest_chunk).text);
        DP_TRY(read_more(c, c->chunk_bytes, text, err));
        if (gzeof(c->stream))
            return close_file(c, err);
        cut = find_cut(c, text, fresh);
    }
    dp_text_add_bytes(&c->rest, text->data + cut, text->length - cut);
    text->data[cut] = '\0';
    text->length = cut;
    return DP_OK;
}

dp_status dp_chunker_next(dp_chunker *c, dp_chunk *chunk, dp_error *err) {
    chunk->file = NULL;
    chunk->text.length = 0;
    if (!c->stream && c->next_file == c->list->count)
        return DP_OK;
    if (!c->stream)
        DP_TRY(open_next_file(c, err));
    dp_text_add_bytes(&chunk->text, c->rest.data, c->rest.length);
    c->rest.length = 0;
    DP_TRY(fill(c, &chunk->text, err));
    chunk->file = current_file(c);
    chunk->first_line = c->line;
    c->line += dp_count_line_ends(chunk->text.data, chunk->text.length);
    /* A cut may fall inside a CRLF, whose LF the next chunk counts. */
    c->line -= c->rest.length > 0 && c->rest.data[0] == '\n' &&
               chunk->text.data[chunk->text.length - 1] == '\r';
    return DP_OK;
}

void dp_chunker_close(dp_chunker *c) {
    if (c->stream)
        gzclose(c->stream);
    dp_text_decoder_close(&c->decoder);
    free(c->rest.data);
    *c = (dp_chunker){0};
}
