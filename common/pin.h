/* One folder that paths keep leading into, even after it has been moved or deleted and another has
 * taken its name. A job pins its run folder, so that it writes only where it holds the lock.
 *
 * The functions of files.h see to this themselves. Messages go on using the name. */
#pragma once

#include <limits.h>

#include "common/base.h"

/* From now on, a path that starts with `name` leads into the open folder. It borrows the
 * descriptor until dp_unpin. */
void dp_pin(const char *name, int descriptor);
void dp_unpin(void);

/* Returned by value, so that a call can stand in an argument list: open(dp_pinned(p).path, 0). */
typedef struct {
    char path[PATH_MAX + 1];
} dp_pinned_path;

/* Returns what a system call should get for `path`. Any thread may call it, and errno is kept. */
dp_pinned_path dp_pinned(const char *path);
/* How much of `path` names the pinned folder; 0 if it lies elsewhere. */
size_t dp_pinned_length(const char *path);
