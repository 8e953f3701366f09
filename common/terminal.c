#include "common/terminal.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/host.h"
#include "common/process.h"
#include "common/text.h"

enum { USUAL_COLUMNS = 80 };

static int descriptor = -1, told_columns;

static int open_terminal_of(pid_t process) {
    char path[64], target[32] = "";
    snprintf(path, sizeof path, "/proc/%d/fd/2", (int)process);
    bool is_terminal = readlink(path, target, sizeof target - 1) > 0 &&
                       (dp_starts_with(target, "/dev/pts/") || dp_starts_with(target, "/dev/tty"));
    return is_terminal ? open(path, O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC) : -1;
}

/* mpirun gives its ranks a pipe, and copies that to its own stderr. Under `dptrain launch`, so
 * does mpirun's parent. */
static int open_mpiruns_terminal(void) {
    if (!dp_is_mpirun(getppid()))
        return -1;
    return open_terminal_of(told_columns > 0 ? dp_parent_of(getppid()) : getppid());
}

static void find_terminal(void) {
    const char *kind = dp_variable("TERM"), *told = dp_variable(DP_COLUMNS_VARIABLE);
    if (kind && strcmp(kind, "dumb") == 0)
        return;
    told_columns = told ? (int)dp_min(dp_max(strtol(told, NULL, 10), 0), 1000) : 0;
    descriptor = isatty(STDERR_FILENO) ? STDERR_FILENO : open_mpiruns_terminal();
}

int dp_terminal_columns(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_terminal);
    struct winsize size;
    if (descriptor < 0)
        return told_columns;
    return ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col
                                                                        : USUAL_COLUMNS;
}

bool dp_terminal_has_colour(void) {
    return dp_terminal_columns() > 0 && !dp_variable("NO_COLOR");
}

bool dp_terminal_has_utf8(void) {
    const char *locale = dp_either_variable("LC_ALL", "LC_CTYPE");
    locale = locale ? locale : dp_variable("LANG");
    return locale && (strcasestr(locale, "utf-8") || strcasestr(locale, "utf8"));
}
