#include "trainer/data/preparation.h"

#include <stdlib.h>
#include <zlib.h>

#include "common/files.h"
#include "common/log.h"
#include "trainer/data/files/staging.h"
#include "trainer/data/text/token_cache.h"

static bool is_readable_in_place(const dp_file_list *list, const dp_tokenizer *tokenizer) {
    bool is_plain_text = true;
    for (int i = 0; i < list->count; i++)
        is_plain_text &= list->files[i].kind == DP_HOLDS_TEXT && !list->files[i].is_gzipped &&
                         list->files[i].is_utf8;
    return list->files[0].kind == DP_HOLDS_TOKENS ||
           (is_plain_text && tokenizer && dp_tokenizer_is_bytes(tokenizer));
}

/* The corpus goes by the name of the files that the user knows. */
static dp_status open_cached(const dp_file_list *originals, const char *path, int64_t vocabulary,
                             dp_ticker ticker, dp_corpus **out, dp_error *err) {
    dp_file_list list = {0};
    dp_file_list_add(&list, dp_copy(path), dp_copy(path));
    dp_status status = dp_file_list_finish(&list, ticker, err);
    if (status == DP_OK)
        status = dp_corpus_open(&list, vocabulary, ticker, out, err);
    if (status == DP_OK) {
        free((*out)->name);
        (*out)->name = dp_file_list_name(originals);
        dp_corpus_add_sources(*out, originals);
    }
    dp_file_list_free(&list);
    return status;
}

static dp_status open_tokenized(const dp_file_list *list, const dp_data_options *o, dp_group *group,
                                dp_corpus **out, dp_error *err) {
    if (!o->encoding.tokenizer)
        return dp_fail(err, DP_BAD_INPUT,
                       "%s is text, and there is no tokenizer; set data.tokenizer",
                       list->files[0].name);
    dp_tokenize_options options = {.encoding = o->encoding,
                                   .takes_all_cores = group->uses_mpi,
                                   .ticker = dp_group_ticker(group)};
    char *path = NULL;
    dp_status status = dp_token_cache_get(o->cache_dir, list, &options, !o->only_look, &path, err);
    if (status == DP_OK && path)
        status = open_cached(list, path, o->vocabulary, options.ticker, out, err);
    free(path);
    return status;
}

/* A config may be checked on another machine than the one that has its data. */
static bool is_out_of_reach(const char *pattern) {
    if (dp_data_is_remote(pattern))
        return true;
    dp_file_list matches = {0};
    dp_error ignored;
    bool is_absent = dp_file_list_add_matches(&matches, pattern, &ignored) != DP_OK ||
                     !dp_path_exists(matches.files[0].path);
    dp_file_list_free(&matches);
    if (is_absent)
        dp_log_warning("no file here matches %s", pattern);
    return is_absent;
}

dp_status dp_text_files_find(const dp_strings *patterns, const dp_data_options *o, dp_group *group,
                             dp_file_list *list, bool *is_complete, dp_error *err) {
    dp_staging staging = {o->cache_dir, group->node_rank > 0, dp_group_ticker(group)};
    list->encoding = o->text_encoding;
    *is_complete = true;
    for (int i = 0; i < patterns->count; i++) {
        if (o->only_look && is_out_of_reach(patterns->items[i]))
            *is_complete = false;
        else
            DP_TRY(dp_stage_matches(&staging, patterns->items[i], list, err));
    }
    return dp_file_list_measure(list, staging.ticker, err);
}

/* The files are joined byte by byte, so a character may be cut at either end of one. A file that
 * cannot be read is reported when it is opened for good. */
static dp_status check_start_of_text(const dp_data_file *file, int64_t wanted, dp_ticker ticker,
                                     dp_error *err) {
    gzFile stream = gzopen(file->path, "rbe");
    dp_text_decoder decoder = {dp_data_text_source(file, NULL)};
    dp_text text = {0};
    dp_status status = DP_OK;
    char block[64 * DP_KIB];
    for (int64_t done = 0; stream && status == DP_OK && done < wanted; text.length = 0) {
        int length = gzread(stream, block, (unsigned)dp_min(wanted - done, sizeof block)), cut = 0;
        if (length <= 0)
            break;
        while (done == 0 && cut < dp_min(length, 3) && ((uint8_t)block[cut] & 0xc0) == 0x80)
            cut++;
        done += length;
        bool ends_whole = (uint8_t)block[length - 1] < 0x80 && done >= 4;
        status = dp_text_decoder_add(&decoder, block + cut, (size_t)(length - cut), ends_whole,
                                     &text, err);
        status = status == DP_OK ? dp_tick(ticker, err) : status;
    }
    if (stream)
        gzclose(stream);
    dp_text_decoder_close(&decoder);
    free(text.data);
    return status;
}

/* Where token = byte, nothing reads all the text before the first step. A wrong encoding shows in
 * the files' starts. */
static dp_status check_text_of_bytes(const dp_file_list *list, dp_ticker ticker, dp_error *err) {
    const int64_t budget = 32 * DP_MIB;
    int64_t each = list->bytes <= budget ? budget : dp_max(budget / list->count, 4 * DP_KIB);
    for (int i = 0; i < list->count; i++) {
        const dp_data_file *file = &list->files[i];
        dp_status status = file->kind == DP_HOLDS_TEXT && file->is_utf8
                               ? check_start_of_text(file, each, ticker, err)
                               : DP_OK;
        if (status == DP_BAD_INPUT)
            dp_error_set(err, "%s. To train on any bytes, set data.tokenizer=bytes", err->message);
        DP_TRY(status);
    }
    return DP_OK;
}

dp_status dp_corpus_prepare(const dp_file_list *list, const dp_data_options *o, dp_group *group,
                            dp_corpus **out, dp_error *err) {
    const dp_tokenizer *tokenizer = o->encoding.tokenizer;
    dp_ticker ticker = dp_group_ticker(group);
    *out = NULL;
    if (tokenizer && dp_tokenizer_is_bytes(tokenizer) && !o->takes_any_bytes && !o->is_known)
        DP_TRY(check_text_of_bytes(list, ticker, err));
    if (is_readable_in_place(list, tokenizer))
        return dp_corpus_open(list, o->vocabulary, ticker, out, err);
    return open_tokenized(list, o, group, out, err);
}
