#include "trainer/remote/hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/files.h"
#include "common/log.h"
#include "common/units.h"
#include "trainer/remote/hub/digest.h"

static const int64_t smallest_announced = 4 * DP_MIB;

typedef struct {
    const dp_download *what;
    char *path;
    int descriptor;
    int64_t bytes, received; /* In the file, and over the network. */
    double started_at, shown_at;
} partial;

/* Elsewhere than on a terminal each one is a line of the log, so they are rare. */
static void show_progress(partial *p) {
    static const char full[] = "########################";
    double now = dp_now();
    if (p->what->size <= 0 || now - p->shown_at < (dp_log_is_terminal() ? 0.1 : 30))
        return;
    p->shown_at = now;
    int cells = (int)strlen(full);
    double share = (double)p->bytes / (double)p->what->size;
    double speed = (double)p->received / (now - p->started_at);
    dp_log_status("%s [%-*.*s] %3.0f%%  %s/s, %s left", p->what->name, cells, (int)(share * cells),
                  full, 100 * share, dp_size_label((int64_t)speed).text,
                  dp_duration_label((double)(p->what->size - p->bytes) / speed).text);
}

static dp_status start_over(partial *p, dp_error *err) {
    p->bytes = 0;
    if (ftruncate(p->descriptor, 0) != 0)
        return dp_fail(err, DP_FAULT, "cannot write %s: %s", p->path, strerror(errno));
    return DP_OK;
}

static dp_status take(void *context, int64_t offset, const char *data, size_t bytes,
                      dp_error *err) {
    partial *p = context;
    if (offset != p->bytes)
        DP_TRY(start_over(p, err));
    if (p->what->size >= 0 && p->bytes + (int64_t)bytes > p->what->size)
        return dp_fail(err, DP_FAULT, "the hub sends more than the size that it gave");
    DP_TRY(dp_file_write(p->descriptor, p->path, data, bytes, err));
    p->bytes += (int64_t)bytes;
    p->received += (int64_t)bytes;
    if (bytes > 0)
        show_progress(p);
    return DP_OK;
}

/* Leaves *whole false, with the cause in `err`, if another try may help. */
static dp_status try_once(partial *p, dp_hub_client *client, dp_ticker ticker,
                          dp_hub_answer *answer, bool *whole, dp_error *err) {
    *answer = (dp_hub_answer){.status = 200};
    if (p->bytes != p->what->size)
        DP_TRY(dp_hub_get(client, p->what->path, p->bytes, (dp_hub_sink){take, p}, answer, err));
    if (answer->status == 0)
        return DP_OK;
    if (answer->status != 200 && answer->status != 206) {
        dp_error_set(err, "the answer has status %ld", answer->status);
        if (answer->status == 416) /* There is nothing after what we hold. */
            return start_over(p, err);
        return dp_hub_is_transient(answer) ? DP_OK : DP_FAULT;
    }
    if (p->bytes < p->what->size) {
        dp_error_set(err, "it ends too early");
        return DP_OK;
    }
    DP_TRY(dp_etag_matches(p->descriptor, p->bytes, p->what->etag, ticker, whole, err));
    if (*whole)
        return DP_OK;
    dp_error_set(err, "it does not match its checksum");
    return start_over(p, err);
}

/* A try that gets further than all before it does not count as a failure. */
static dp_status complete(partial *p, dp_hub_client *client, dp_ticker ticker, dp_error *err) {
    int64_t furthest = p->bytes;
    for (int failures = 0;;) {
        dp_hub_answer answer;
        bool whole = false;
        DP_TRY(try_once(p, client, ticker, &answer, &whole, err));
        if (whole)
            return DP_OK;
        failures = p->bytes > furthest ? 0 : failures + 1;
        furthest = dp_max(furthest, p->bytes);
        if (failures == DP_HUB_TRIES)
            return DP_FAULT;
        dp_log_info("%s: %s; trying again", p->what->name, err->message);
        DP_TRY(dp_hub_back_off(client, failures, &answer, err));
    }
}

static dp_status fill(partial *p, dp_hub_client *client, dp_ticker ticker, dp_error *err) {
    p->descriptor = open(p->path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (p->descriptor < 0)
        return dp_fail(err, DP_FAULT, "cannot write %s: %s", p->path, strerror(errno));
    p->bytes = lseek(p->descriptor, 0, SEEK_END);
    dp_status status = p->bytes > p->what->size ? start_over(p, err) : DP_OK;
    if (status == DP_OK)
        status = complete(p, client, ticker, err);
    return dp_file_finish(p->descriptor, p->path, status, err);
}

dp_status dp_download_blob(dp_hub_client *client, const dp_download *what, dp_ticker ticker,
                           dp_error *err) {
    partial p = {what, dp_format("%s.incomplete", what->blob), .started_at = dp_now()};
    p.shown_at = p.started_at;
    if (what->size >= smallest_announced)
        dp_log_info("downloading %s (%s)", what->name, dp_size_label(what->size).text);
    dp_status status = fill(&p, client, ticker, err);
    if (status == DP_OK)
        status = dp_path_commit(p.path, what->blob, err);
    else if (p.bytes == 0)
        unlink(p.path);
    if (status == DP_OK && p.shown_at > p.started_at)
        dp_log_info("downloaded %s in %s", what->name,
                    dp_duration_label(dp_now() - p.started_at).text);
    free(p.path);
    return status;
}
