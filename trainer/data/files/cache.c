#include "trainer/data/files/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/files.h"
#include "common/host.h"
#include "common/log.h"

static char *users_cache(void) {
    if (dp_variable("XDG_CACHE_HOME"))
        return dp_format("%s/dptrain/data", dp_variable("XDG_CACHE_HOME"));
    const struct passwd *user = dp_variable("HOME") ? NULL : getpwuid(getuid());
    const char *home = user ? user->pw_dir : dp_variable("HOME");
    return home ? dp_format("%s/.cache/dptrain/data", home) : NULL;
}

dp_status dp_cache_part(const char *setting, const char *part, char **out, dp_error *err) {
    char *root = setting ? dp_copy(setting) : users_cache();
    if (!root)
        return dp_fail(err, DP_BAD_INPUT,
                       "there is no home folder for a cache; set data.cache_dir");
    char *path = dp_format("%s/%s", root, part);
    *out = dp_path_absolute(path);
    free(path);
    free(root);
    return DP_OK;
}

static dp_status open_lock(const char *folder, const char *name, int *descriptor, dp_error *err) {
    DP_TRY(dp_folder_create(folder, err));
    char *path = dp_format("%s/%s.lock", folder, name);
    *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    dp_status status = DP_OK;
    if (*descriptor < 0)
        status = dp_fail(err, errno == EACCES || errno == EROFS ? DP_BAD_INPUT : DP_FAULT,
                         "cannot write %s: %s", path, strerror(errno));
    free(path);
    return status;
}

/* *is_locked stays false on a file system without locks. */
static dp_status wait_for_lock(int descriptor, dp_ticker ticker, bool *is_locked, dp_error *err) {
    for (int tries = 0; flock(descriptor, LOCK_EX | LOCK_NB) != 0; tries++) {
        if (errno != EWOULDBLOCK && errno != EINTR)
            return DP_OK;
        if (tries == 0)
            dp_log_info("waiting for another job, which is preparing the same data");
        DP_TRY(dp_tick(ticker, err));
        usleep(20000);
    }
    *is_locked = true;
    return DP_OK;
}

dp_status dp_cache_claim_entry(dp_cache_claim *claim, const char *folder, const char *name,
                               dp_ticker ticker, dp_error *err) {
    bool is_locked = false;
    claim->lock = -1;
    dp_status status = open_lock(folder, name, &claim->lock, err);
    if (status != DP_OK) {
        dp_error_prefix(err, "data.cache_dir");
        return status;
    }
    DP_TRY(wait_for_lock(claim->lock, ticker, &is_locked, err));
    /* Without a lock, jobs repeat each other's work, but must not share a folder. */
    claim->aside = dp_format("%s/%s.partial%s", folder, name, is_locked ? "" : "-XXXXXX");
    if (!is_locked && !mkdtemp(claim->aside))
        return dp_fail(err, DP_FAULT, "cannot write in %s: %s", folder, strerror(errno));
    dp_path_remove(claim->aside);
    return dp_folder_create(claim->aside, err);
}

void dp_cache_release(dp_cache_claim *claim) {
    if (claim->aside)
        dp_path_remove(claim->aside);
    if (claim->lock >= 0)
        close(claim->lock);
    free(claim->aside);
    *claim = (dp_cache_claim){.lock = -1};
}
