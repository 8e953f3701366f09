#include "common/files.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/pin.h"
#include "common/random.h"
#include "common/units.h"

char *dp_path_absolute(const char *path) {
    char *folder = path[0] == '/' ? NULL : getcwd(NULL, 0);
    if (!folder)
        return dp_copy(path);
    while (dp_starts_with(path, "./"))
        path += 1 + strspn(path + 1, "/");
    char *absolute = dp_format("%s/%s", folder[1] ? folder : "", path);
    free(folder);
    return absolute;
}

char *dp_path_beside(const char *file, const char *path) {
    const char *slash = strrchr(file, '/');
    if (path[0] == '/' || !slash)
        return dp_copy(path);
    return dp_format("%.*s/%s", (int)(slash - file), file, path);
}

char *dp_path_stem(const char *path) {
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    const char *dot = strrchr(name, '.');
    return dot && dot != name ? dp_copy_n(name, (size_t)(dot - name)) : dp_copy(name);
}

static dp_status add_variable(dp_text *out, const char *name, size_t length, dp_error *err) {
    char *key = dp_copy_n(name, length);
    const char *value = getenv(key);
    if (value)
        dp_text_add(out, "%s", value);
    else
        dp_error_set(err, "the environment variable %s is not set", key);
    free(key);
    return value ? DP_OK : DP_BAD_INPUT;
}

static dp_status expand_into(const char *path, dp_text *out, dp_error *err) {
    if (path[0] == '~' && (path[1] == '/' || path[1] == '\0')) {
        DP_TRY(add_variable(out, "HOME", strlen("HOME"), err));
        path++;
    }
    while (*path) {
        if (dp_starts_with(path, "$${")) {
            dp_text_add(out, "${");
            path += 3;
        } else if (dp_starts_with(path, "${")) {
            const char *end = strchr(path, '}');
            if (!end)
                return dp_fail(err, DP_BAD_INPUT, "'${' has no closing '}'");
            DP_TRY(add_variable(out, path + 2, (size_t)(end - path - 2), err));
            path = end + 1;
        } else {
            dp_text_add_bytes(out, path++, 1);
        }
    }
    return out->length ? DP_OK : dp_fail(err, DP_BAD_INPUT, "the path is empty");
}

dp_status dp_path_expand(const char *path, char **out, dp_error *err) {
    dp_text expanded = {0};
    dp_status status = expand_into(path, &expanded, err);
    if (status != DP_OK)
        free(expanded.data);
    *out = status == DP_OK ? expanded.data : NULL;
    return status;
}

bool dp_path_exists(const char *path) {
    return access(dp_pinned(path).path, F_OK) == 0;
}

bool dp_folder_has(const char *folder, const char *name) {
    char *path = dp_format("%s/%s", folder, name);
    bool exists = dp_path_exists(path);
    free(path);
    return exists;
}

bool dp_is_regular_file(const char *path) {
    struct stat info;
    return stat(dp_pinned(path).path, &info) == 0 && S_ISREG(info.st_mode);
}

uint64_t dp_file_stamp(const char *path) {
    struct stat info;
    if (stat(path, &info) != 0)
        return 0;
    int64_t facts[] = {(int64_t)info.st_ino, info.st_size,        info.st_mtim.tv_sec,
                       info.st_mtim.tv_nsec, info.st_ctim.tv_sec, info.st_ctim.tv_nsec};
    uint64_t stamp = 0;
    for (int i = 0; i < DP_COUNT(facts); i++)
        stamp = dp_random(stamp, (uint64_t)facts[i]);
    return stamp;
}

static dp_status read_all(FILE *file, const char *path, int64_t limit, dp_text *out,
                          dp_error *err) {
    char block[16384];
    size_t length = 0;
    do {
        length = fread(block, 1, sizeof block, file);
        if (ferror(file))
            return dp_fail(err, DP_BAD_INPUT, "cannot read %s: %s", path, strerror(errno));
        dp_text_add_bytes(out, block, length);
        if ((int64_t)out->length > limit)
            return dp_fail(err, DP_BAD_INPUT, "%s is larger than the limit of %s", path,
                           dp_size_label(limit).text);
    } while (length == sizeof block);
    return DP_OK;
}

dp_status dp_file_read(const char *path, int64_t limit, dp_text *out, dp_error *err) {
    FILE *file = fopen(dp_pinned(path).path, "rbe");
    if (!file)
        return dp_fail(err, DP_BAD_INPUT, "cannot read %s: %s", path, strerror(errno));
    dp_status status = read_all(file, path, limit, out, err);
    fclose(file);
    return status;
}

bool dp_file_first_line(const char *path, char *line, int capacity) {
    FILE *file = fopen(dp_pinned(path).path, "re");
    if (!file)
        return false;
    bool found = fgets(line, capacity, file) != NULL;
    fclose(file);
    if (found)
        line[strcspn(line, "\n")] = '\0';
    return found;
}

bool dp_file_field(const char *path, const char *key, char *value, int capacity) {
    FILE *file = fopen(dp_pinned(path).path, "re");
    if (!file)
        return false;
    bool found = false;
    while (!found && fgets(value, capacity, file))
        found = dp_starts_with(value, key);
    fclose(file);
    if (found) {
        const char *rest = dp_trim(value + strlen(key));
        memmove(value, rest, strlen(rest) + 1);
    }
    return found;
}

static dp_status cannot_write(const char *path, dp_error *err) {
    return dp_fail(err, DP_FAULT, "cannot write %s: %s", path, strerror(errno));
}

dp_status dp_file_create(const char *path, int *descriptor, dp_error *err) {
    *descriptor = open(dp_pinned(path).path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    return *descriptor < 0 ? cannot_write(path, err) : DP_OK;
}

dp_status dp_file_write(int descriptor, const char *path, const void *data, size_t bytes,
                        dp_error *err) {
    for (size_t done = 0; done < bytes;) {
        ssize_t written = write(descriptor, (const char *)data + done, bytes - done);
        if (written < 0 && errno != EINTR)
            return cannot_write(path, err);
        done += written < 0 ? 0 : (size_t)written;
    }
    return DP_OK;
}

dp_status dp_file_finish(int descriptor, const char *path, dp_status status, dp_error *err) {
    if (status == DP_OK && fsync(descriptor) != 0)
        status = cannot_write(path, err);
    if (close(descriptor) != 0 && status == DP_OK)
        status = cannot_write(path, err);
    return status;
}

static dp_status write_and_commit(const char *aside, const char *path, const char *text,
                                  dp_error *err) {
    int descriptor = -1;
    DP_TRY(dp_file_create(aside, &descriptor, err));
    dp_status status = dp_file_write(descriptor, aside, text, strlen(text), err);
    DP_TRY(dp_file_finish(descriptor, aside, status, err));
    return dp_path_commit(aside, path, err);
}

dp_status dp_file_replace(const char *path, const char *text, dp_error *err) {
    char *aside = dp_format("%s.partial", path);
    dp_status status = write_and_commit(aside, path, text, err);
    if (status != DP_OK)
        unlink(dp_pinned(aside).path);
    free(aside);
    return status;
}

dp_status dp_path_commit(const char *from, const char *to, dp_error *err) {
    if (rename(dp_pinned(from).path, dp_pinned(to).path) != 0)
        return dp_fail(err, DP_FAULT, "cannot rename %s to %s: %s", from, to, strerror(errno));
    char *folder = dp_path_beside(to, ".");
    int descriptor = open(dp_pinned(folder).path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* Some network and FUSE file systems cannot flush a folder and say EINVAL. */
    bool failed = descriptor < 0 || (fsync(descriptor) != 0 && errno != EINVAL);
    if (failed)
        dp_error_set(err, "cannot flush the folder of %s: %s", to, strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
    free(folder);
    return failed ? DP_FAULT : DP_OK;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    return kind == FTW_DP ? rmdir(path) : unlink(path);
}

bool dp_path_remove(const char *path) {
    return nftw(dp_pinned(path).path, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0 ||
           errno == ENOENT;
}

static bool make_folder(const char *path) {
    struct stat info;
    if (stat(dp_pinned(path).path, &info) != 0)
        return mkdir(dp_pinned(path).path, 0777) == 0 || errno == EEXIST;
    errno = ENOTDIR;
    return S_ISDIR(info.st_mode);
}

dp_status dp_folder_create(const char *path, dp_error *err) {
    char *prefix = dp_format("%s/", path);
    dp_status status = DP_OK;
    size_t pinned = dp_pinned_length(path); /* A moved folder's old parents must not return. */
    for (char *slash = strchr(prefix + (pinned ? pinned : 1), '/'); slash && status == DP_OK;
         slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (!make_folder(prefix)) {
            bool disk_fault = errno == ENOSPC || errno == EIO || errno == EDQUOT;
            status = dp_fail(err, disk_fault ? DP_FAULT : DP_BAD_INPUT,
                             "cannot create the folder %s: %s", prefix, strerror(errno));
        }
        *slash = '/';
    }
    free(prefix);
    return status;
}
