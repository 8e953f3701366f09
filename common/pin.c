#include "common/pin.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards the two below. */
static char pinned_name[PATH_MAX];                       /* Empty if nothing is pinned. */
static char handle[32];

/* Without /proc no path leads through a descriptor, so nothing is pinned. */
void dp_pin(const char *name, int descriptor) {
    pthread_mutex_lock(&lock);
    snprintf(handle, sizeof handle, "/proc/self/fd/%d/", descriptor);
    snprintf(pinned_name, sizeof pinned_name, "%s", access(handle, F_OK) == 0 ? name : "");
    pthread_mutex_unlock(&lock);
}

void dp_unpin(void) {
    pthread_mutex_lock(&lock);
    pinned_name[0] = '\0';
    pthread_mutex_unlock(&lock);
}

static size_t matched_length(const char *path) {
    size_t length = strlen(pinned_name);
    bool is_inside =
        strncmp(path, pinned_name, length) == 0 && (path[length] == '/' || path[length] == '\0');
    return is_inside ? length : 0;
}

size_t dp_pinned_length(const char *path) {
    pthread_mutex_lock(&lock);
    size_t length = matched_length(path);
    pthread_mutex_unlock(&lock);
    return length;
}

/* A path that is cut short here is still too long for the system, which then says so. */
dp_pinned_path dp_pinned(const char *path) {
    dp_pinned_path pinned;
    pthread_mutex_lock(&lock);
    size_t length = matched_length(path);
    const char *rest = length ? path + length + strspn(path + length, "/") : path;
    snprintf(pinned.path, sizeof pinned.path, "%s%s", length ? handle : "", rest);
    pthread_mutex_unlock(&lock);
    return pinned;
}
