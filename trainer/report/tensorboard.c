#include "trainer/report/tensorboard.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/files.h"
#include "common/pin.h"
#include "common/random.h"
#include "trainer/report/event_file.h"

/* A file's name goes on with its offset in the metrics, the time and a hash of the line there.
 * TensorBoard reads files in the order of their names. */
#define PREFIX "events.out.tfevents.dptrain."

static const int64_t stretch_bytes = 8 * DP_MIB;
static const double emptied_seconds = 3600; /* By then every reader has moved on. */
enum { MOST_SCALARS = 32, MOST_WAITING = 1 << 16 };

static uint32_t hash_of(const dp_lines *lines) {
    return (uint32_t)dp_random_named(0, lines->text);
}

static int is_ours(const struct dirent *entry) {
    return dp_starts_with(entry->d_name, PREFIX);
}

/* The metrics may have come from a mirror, and from another machine's try at those steps. */
static bool begins_in_kept_lines(const char *name, int64_t kept_bytes, dp_lines *lines) {
    int64_t offset = strtoll(name + strlen(PREFIX), NULL, 10);
    if (offset < 0 || offset >= kept_bytes)
        return false;
    dp_lines_seek(lines, offset);
    return dp_lines_next(lines) && hash_of(lines) == strtoul(strrchr(name, '.') + 1, NULL, 16);
}

dp_status dp_tensorboard_open(dp_tensorboard *b, const char *run_dir, int64_t kept_bytes,
                              dp_lines *lines, dp_error *err) {
    b->folder = dp_format("%s/tensorboard", run_dir);
    DP_TRY(dp_folder_create(b->folder, err));
    struct dirent **entries = NULL;
    bool found = false;
    for (int i = scandir(dp_pinned(b->folder).path, &entries, is_ours, alphasort) - 1; i >= 0;
         i--) {
        char *path = dp_format("%s/%s", dp_pinned(b->folder).path, entries[i]->d_name);
        struct stat info;
        if (stat(path, &info) == 0 && info.st_size == 0) {
            if (dp_wall_time() - (double)info.st_mtime > emptied_seconds)
                unlink(path);
        } else if (!found) {
            found = begins_in_kept_lines(entries[i]->d_name, kept_bytes, lines);
            /* The file is emptied, because a TensorBoard that is reading it never gets past it if
             * it is deleted. */
            if (truncate(path, 0) != 0)
                unlink(path);
        }
        free(path);
        free(entries[i]);
    }
    free((void *)entries);
    dp_lines_seek(lines, found ? lines->offset : 0);
    return DP_OK;
}

dp_status dp_tensorboard_flush(dp_tensorboard *b, dp_error *err) {
    size_t length = b->waiting.length;
    b->waiting.length = 0;
    return dp_file_write(b->descriptor, b->path, b->waiting.data, length, err);
}

/* A file is on the disk before the next one exists, since only the last is ever written again. */
static dp_status begin_file(dp_tensorboard *b, const dp_lines *lines, dp_error *err) {
    dp_status status =
        b->path ? dp_file_finish(b->descriptor, b->path, dp_tensorboard_flush(b, err), err) : DP_OK;
    free(b->path);
    b->descriptor = -1;
    b->path = dp_format("%s/" PREFIX "%015" PRId64 ".%.0f.%08x", b->folder, lines->offset,
                        1000 * dp_wall_time(), hash_of(lines));
    DP_TRY(status);
    b->file_offset = lines->offset;
    b->has_scalars = false;
    dp_event_file_begin(&b->waiting, b->time);
    return dp_file_create(b->path, &b->descriptor, err);
}

/* NULL for a field that makes no chart. */
static const char *section_of(const json_t *event, const char *field) {
    size_t length = strlen(field);
    if (strcmp(field, "step") == 0 || strcmp(field, "time") == 0 || strcmp(field, "samples") == 0 ||
        strcmp(field, "tokens") == 0)
        return NULL;
    if (!dp_event_is(event, "step"))
        return dp_event_is(event, "eval")     ? "validation"
               : dp_event_is(event, "system") ? "system"
                                              : NULL;
    if (strstr(field, "_per_s") || strcmp(field, "mfu") == 0 || strcmp(field, "slowest_rank") == 0)
        return "speed";
    return length > 2 && strcmp(field + length - 2, "_s") == 0 ? "time" : "train";
}

static int list_scalars(json_t *event, dp_scalar *scalars) {
    int count = 0;
    const char *field = NULL;
    json_t *value = NULL;
    json_object_foreach (event, field, value) {
        const char *section = section_of(event, field);
        if (!section || count == MOST_SCALARS || !(json_is_number(value) || json_is_null(value)))
            continue;
        snprintf(scalars[count].tag, sizeof scalars[count].tag, "%s/%s", section, field);
        scalars[count++].value = json_is_null(value) ? NAN : (float)json_number_value(value);
    }
    return count;
}

dp_status dp_tensorboard_take(dp_tensorboard *b, const dp_lines *lines, dp_error *err) {
    json_t *event = lines->event;
    b->time = dp_amount(event, "time") > 0 ? dp_amount(event, "time") : b->time;
    if (!b->path || (dp_event_is(event, "step") && lines->offset >= b->file_offset + stretch_bytes))
        DP_TRY(begin_file(b, lines, err));
    dp_scalar scalars[MOST_SCALARS];
    dp_moment moment = {b->time, (int64_t)dp_amount(event, "step")};
    int count = list_scalars(event, scalars);
    if (count > 0 &&
        /* This tells a TensorBoard that has read the replaced file to drop those steps. */
        !b->has_scalars)
        dp_event_file_restart(&b->waiting, moment);
    b->has_scalars |= count > 0;
    dp_event_file_add(&b->waiting, moment, scalars, count);
    return b->waiting.length > MOST_WAITING ? dp_tensorboard_flush(b, err) : DP_OK;
}

void dp_tensorboard_close(dp_tensorboard *b) {
    if (b->path && b->descriptor >= 0)
        close(b->descriptor);
    free(b->waiting.data);
    free(b->path);
    free(b->folder);
    *b = (dp_tensorboard){0};
}
