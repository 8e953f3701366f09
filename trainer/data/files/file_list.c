#include "trainer/data/files/file_list.h"

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>
#include <zlib.h>

#include "common/alloc.h"
#include "common/files.h"
#include "common/units.h"

/* A format shows in fewer bytes than a table's rows do. */
enum { HEAD_BYTES = 4096, FORMAT_BYTES = 512 };

void dp_file_list_add(dp_file_list *list, char *name, char *path) {
    DP_APPEND(list->files, list->count, (dp_data_file){.name = name, .path = path});
}

static void add_local(dp_file_list *list, const char *path) {
    dp_file_list_add(list, dp_path_absolute(path), dp_path_absolute(path));
}

dp_status dp_file_list_add_matches(dp_file_list *list, const char *pattern, dp_error *err) {
    if (dp_path_exists(pattern) || !strpbrk(pattern, "*?[")) {
        add_local(list, pattern);
        return DP_OK;
    }
    glob_t matches = {0};
    int before = list->count;
    if (glob(pattern, GLOB_MARK | GLOB_NOSORT, NULL, &matches) == 0) {
        for (size_t i = 0; i < matches.gl_pathc; i++) {
            const char *match = matches.gl_pathv[i];
            if (match[strlen(match) - 1] != '/')
                add_local(list, match);
        }
    }
    globfree(&matches);
    return list->count > before ? DP_OK : dp_fail(err, DP_BAD_INPUT, "no file matches %s", pattern);
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const dp_data_file *)a)->name, ((const dp_data_file *)b)->name);
}

static void free_file(dp_data_file *file) {
    free(file->name);
    free(file->path);
}

static void sort_unique(dp_file_list *list) {
    if (list->count == 0)
        return;
    qsort(list->files, (size_t)list->count, sizeof *list->files, by_name);
    int kept = 1;
    for (int i = 1; i < list->count; i++) {
        if (by_name(&list->files[i], &list->files[kept - 1]) == 0)
            free_file(&list->files[i]);
        else
            list->files[kept++] = list->files[i];
    }
    list->count = kept;
}

static uint64_t stamp_of(const struct stat *info) {
    int64_t facts[] = {(int64_t)info->st_ino, info->st_size,        info->st_mtim.tv_sec,
                       info->st_mtim.tv_nsec, info->st_ctim.tv_sec, info->st_ctim.tv_nsec};
    return XXH3_64bits(facts, sizeof facts);
}

bool dp_data_file_has_changed(const dp_data_file *file) {
    struct stat info;
    return stat(file->path, &info) != 0 || stamp_of(&info) != file->stamp;
}

static dp_status measure(dp_data_file *file, dp_error *err) {
    struct stat info;
    const char *name = file->name;
    if (stat(file->path, &info) != 0 || access(file->path, R_OK) != 0)
        return dp_fail(err, DP_BAD_INPUT, "cannot read %s: %s", name, strerror(errno));
    if (S_ISDIR(info.st_mode))
        return dp_fail(err, DP_BAD_INPUT, "%s is a folder; name its files, as in %s/*.txt", name,
                       name);
    if (!S_ISREG(info.st_mode))
        return dp_fail(err, DP_BAD_INPUT, "%s is not a regular file", name);
    if (info.st_size == 0)
        return dp_fail(err, DP_BAD_INPUT, "%s is empty", name);
    file->bytes = info.st_size;
    file->stamp = stamp_of(&info);
    return DP_OK;
}

/* A damaged archive has no head here; reading it in full says what is wrong. */
static size_t read_unpacked_head(const char *path, uint8_t *head) {
    gzFile archive = gzopen(path, "rbe");
    int length = archive ? gzread(archive, head, HEAD_BYTES) : 0;
    if (archive)
        gzclose(archive);
    return length > 0 ? (size_t)length : 0;
}

/* In UTF-16, a zero comes with each ASCII character, and always on the same side. */
static bool look_like_utf16(const size_t zeros[2], size_t length) {
    return length >= 8 &&
           ((zeros[0] > length / 3 && zeros[1] == 0) || (zeros[1] > length / 3 && zeros[0] == 0));
}

/* A byte that is not text ends the look. Reading the file in full reports it. */
static dp_status look_at_text(dp_data_file *file, const char *encoding, const uint8_t *head,
                              size_t length, dp_error *err) {
    dp_text_decoder decoder = {dp_data_text_source(file, encoding)};
    dp_text start = {0};
    dp_text_decoder_add(&decoder, head, length, length < HEAD_BYTES, &start, err);
    dp_text_decoder_close(&decoder);
    file->is_utf8 = dp_encoding_is_utf8(dp_encoding_of_file(head, length, encoding));
    file->mark_bytes = (int)dp_utf8_mark_length((const char *)head, length);
    const char *bytes = file->is_utf8 ? (const char *)head : start.data;
    size_t count = (size_t)dp_min((int64_t)(file->is_utf8 ? length : start.length), FORMAT_BYTES);
    size_t zeros[2] = {0};
    for (size_t i = 0; i < count; i++)
        zeros[i % 2] += bytes[i] == 0;
    file->is_binary = zeros[0] + zeros[1] > count / 16;
    dp_status status = DP_OK;
    if (look_like_utf16(zeros, count))
        status = dp_fail(err, DP_BAD_INPUT,
                         "%s:1: it has zero bytes, as UTF-16 does, and no byte order mark; name "
                         "its encoding, such as utf-16le, in %s",
                         file->name, dp_data_text_source(file, encoding).setting);
    else if (file->kind == DP_HOLDS_TEXT)
        status = dp_refuse_records_as_text(file->name, start.data, err);
    free(start.data);
    return status;
}

static dp_status recognise(dp_data_file *file, const char *encoding, dp_error *err) {
    uint8_t head[HEAD_BYTES];
    FILE *stream = fopen(file->path, "rbe");
    if (!stream)
        return dp_fail(err, DP_FAULT, "cannot read %s: %s", file->name, strerror(errno));
    size_t length = fread(head, 1, sizeof head, stream);
    fclose(stream);
    const char *extension = strrchr(file->name, '.');
    bool may_be_bare_ids = extension && strcasecmp(extension, ".bin") == 0;
    file->is_gzipped = dp_is_gzip(head, length) && !may_be_bare_ids;
    if (file->is_gzipped)
        length = read_unpacked_head(file->path, head);
    dp_error complaint;
    if (dp_file_kind_of(file->name, head, (size_t)dp_min((int64_t)length, FORMAT_BYTES),
                        &file->kind, &complaint) != DP_OK)
        return dp_fail(err, DP_BAD_INPUT, "%s %s", file->name, complaint.message);
    if (file->kind == DP_HOLDS_TOKENS && file->is_gzipped)
        return dp_fail(err, DP_BAD_INPUT, "%s is a gzipped token file; unpack it", file->name);
    return file->kind == DP_HOLDS_TOKENS ? DP_OK : look_at_text(file, encoding, head, length, err);
}

dp_status dp_file_list_measure(dp_file_list *list, dp_ticker ticker, dp_error *err) {
    sort_unique(list);
    list->bytes = 0;
    for (int i = 0; i < list->count; i++) {
        DP_TRY(dp_tick(ticker, err));
        DP_TRY(measure(&list->files[i], err));
        list->bytes += list->files[i].bytes;
    }
    return DP_OK;
}

dp_status dp_file_list_recognise(dp_file_list *list, dp_ticker ticker, dp_error *err) {
    for (int i = 0; i < list->count; i++) {
        dp_data_file *file = &list->files[i], *first = &list->files[0];
        DP_TRY(dp_tick(ticker, err));
        DP_TRY(recognise(file, list->encoding, err));
        bool has_tokens = file->kind == DP_HOLDS_TOKENS;
        if (has_tokens != (first->kind == DP_HOLDS_TOKENS))
            return dp_fail(err, DP_BAD_INPUT, "%s holds tokens and %s does not; list only one kind",
                           (has_tokens ? file : first)->name, (has_tokens ? first : file)->name);
    }
    return DP_OK;
}

dp_status dp_file_list_finish(dp_file_list *list, dp_ticker ticker, dp_error *err) {
    DP_TRY(dp_file_list_measure(list, ticker, err));
    return dp_file_list_recognise(list, ticker, err);
}

dp_status dp_check_mapped_files(int64_t count, dp_error *err) {
    const int64_t spare = 5530; /* For libraries, threads and large allocations. */
    char line[32];
    bool is_known = dp_file_first_line("/proc/sys/vm/max_map_count", line, sizeof line);
    int64_t most = dp_max((is_known ? strtoll(line, NULL, 10) : 65530) - spare, 1000);
    if (count <= most)
        return DP_OK;
    return dp_fail(err, DP_BAD_INPUT,
                   "there are %s token files or arrays, and the limit is %s; join them into fewer "
                   "files, or raise the sysctl vm.max_map_count",
                   dp_count_label(count).text, dp_count_label(most).text);
}

void dp_file_list_drop(dp_file_list *list, const bool *is_dropped) {
    int kept = 0;
    for (int i = 0; i < list->count; i++) {
        list->bytes -= is_dropped[i] ? list->files[i].bytes : 0;
        if (is_dropped[i])
            free_file(&list->files[i]);
        else
            list->files[kept++] = list->files[i];
    }
    list->count = kept;
}

void dp_file_list_free(dp_file_list *list) {
    for (int i = 0; i < list->count; i++)
        free_file(&list->files[i]);
    free(list->files);
    *list = (dp_file_list){0};
}

char *dp_file_list_name(const dp_file_list *list) {
    int more = list->count - 1;
    if (more == 0)
        return dp_copy(list->files[0].name);
    return dp_format("%s and %d more file%s", list->files[0].name, more, more == 1 ? "" : "s");
}
