#include "trainer/data/file_list.h"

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

enum { HEAD_BYTES = 512 };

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

static size_t count_zeros(const uint8_t *bytes, size_t length) {
    size_t zeros = 0;
    for (size_t i = 0; i < length; i++)
        zeros += bytes[i] == 0;
    return zeros;
}

static dp_status recognise(dp_data_file *file, dp_error *err) {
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
    file->is_binary = count_zeros(head, length) > length / 16;
    dp_error complaint;
    if (dp_file_kind_of(file->name, head, length, &file->kind, &complaint) != DP_OK)
        return dp_fail(err, DP_BAD_INPUT, "%s %s", file->name, complaint.message);
    if (file->kind == DP_HOLDS_TOKENS && file->is_gzipped)
        return dp_fail(err, DP_BAD_INPUT, "%s is a gzipped token file; unpack it", file->name);
    return DP_OK;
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

dp_status dp_file_list_finish(dp_file_list *list, dp_ticker ticker, dp_error *err) {
    DP_TRY(dp_file_list_measure(list, ticker, err));
    for (int i = 0; i < list->count; i++) {
        dp_data_file *file = &list->files[i], *first = &list->files[0];
        DP_TRY(dp_tick(ticker, err));
        DP_TRY(recognise(file, err));
        bool has_tokens = file->kind == DP_HOLDS_TOKENS;
        if (has_tokens != (first->kind == DP_HOLDS_TOKENS))
            return dp_fail(err, DP_BAD_INPUT, "%s holds tokens and %s does not; list only one kind",
                           (has_tokens ? file : first)->name, (has_tokens ? first : file)->name);
    }
    return DP_OK;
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
