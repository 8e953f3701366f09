#include "trainer/data/preparation.h"

#include <stdlib.h>

#include "common/files.h"
#include "common/log.h"
#include "trainer/data/files/staging.h"
#include "trainer/data/files/utf8_check.h"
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
    list->keeps_marks = !o->filters;
    *is_complete = true;
    for (int i = 0; i < patterns->count; i++) {
        if (o->only_look && is_out_of_reach(patterns->items[i]))
            *is_complete = false;
        else
            DP_TRY(dp_stage_matches(&staging, patterns->items[i], list, err));
    }
    return dp_file_list_measure(list, staging.ticker, err);
}

/* The files whose bytes become tokens without being decoded, and yet must be UTF-8. A run that has
 * begun without data.filter may be one that took any bytes unasked. */
static dp_file_list undecoded_files(const dp_file_list *list, const dp_data_options *o) {
    const dp_tokenizer *tokenizer = o->encoding.tokenizer;
    dp_file_list files = {0};
    if (!tokenizer || !dp_tokenizer_is_bytes(tokenizer) || o->takes_any_bytes ||
        (o->is_known && !o->filters))
        return files;
    for (const dp_data_file *file = list->files; file < list->files + list->count; file++) {
        if (file->kind == DP_HOLDS_TEXT && file->is_utf8) {
            dp_file_list_add(&files, dp_copy(file->name), dp_copy(file->path));
            files.bytes += file->bytes;
        }
    }
    return files;
}

/* A wrong encoding shows in the files' starts, and the full hash finds a stray byte later. */
static int64_t bytes_to_check_first(const dp_file_list *files) {
    const int64_t budget = 32 * DP_MIB;
    return files->bytes <= budget ? budget : dp_max(budget / files->count, 4 * DP_KIB);
}

dp_status dp_corpus_prepare(const dp_file_list *list, bool gets_hashed, const dp_data_options *o,
                            dp_group *group, dp_corpus **out, dp_error *err) {
    dp_ticker ticker = dp_group_ticker(group);
    dp_file_list undecoded = undecoded_files(list, o);
    dp_status status = DP_OK;
    *out = NULL;
    if (!o->is_known && group->node_rank == 0)
        status = dp_check_utf8_files(
            &undecoded, gets_hashed ? bytes_to_check_first(&undecoded) : INT64_MAX, ticker, err);
    if (status == DP_OK)
        status = is_readable_in_place(list, o->encoding.tokenizer)
                     ? dp_corpus_open(list, o->vocabulary, ticker, out, err)
                     : open_tokenized(list, o, group, out, err);
    if (*out)
        (*out)->undecoded = undecoded;
    else
        dp_file_list_free(&undecoded);
    return status;
}
