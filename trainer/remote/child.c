#include "trainer/remote/child.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/files.h"

static const double seconds_to_die = 5;

typedef struct {
    const dp_child *child;
    char *const *argv, *const *environment;
    pid_t parent;
    long descriptor_limit;
    int failure;
} launch;

static void close_other_descriptors(long limit) {
#ifdef SYS_close_range
    if (syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0) == 0)
        return;
#endif
    for (int descriptor = STDERR_FILENO + 1; descriptor < limit; descriptor++)
        close(descriptor);
}

static void restore_default_signals(void) {
    static const struct sigaction by_default = {.sa_handler = SIG_DFL};
    static const sigset_t none;
    for (int number = 1; number < NSIG; number++)
        sigaction(number, &by_default, NULL);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

/* Runs in the parent's memory, so it may neither allocate nor lock. */
__attribute__((no_sanitize("address"))) static int become_program(void *argument) {
    launch *plan = argument;
    close(STDIN_FILENO);
    if (setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == plan->parent &&
        open("/dev/null", O_RDONLY) == STDIN_FILENO &&
        dup2(plan->child->output, STDOUT_FILENO) >= 0 &&
        dup2(plan->child->errors, STDERR_FILENO) >= 0) {
        close_other_descriptors(plan->descriptor_limit);
        restore_default_signals();
        execvpe(plan->argv[0], plan->argv, plan->environment);
    }
    plan->failure = errno;
    return 127;
}

/* Never one of the three standard descriptors, even if those are closed. */
static int create_stream(void) {
    int first = memfd_create("dptrain-child", MFD_CLOEXEC);
    if (first < 0)
        return -1;
    int stream = fcntl(first, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(first);
    return stream;
}

/* Where SIGCHLD was inherited as ignored, the kernel would discard the exit code. */
static void keep_exit_codes(void) {
    struct sigaction action;
    if (sigaction(SIGCHLD, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
        signal(SIGCHLD, SIG_DFL);
}

/* fork would copy the page tables and upset pinned memory, and posix_spawn cannot tie the child's
 * life to ours. Signals stay blocked until the child has dropped our handlers. */
int dp_child_start(dp_child *child, char *const *argv, char *const *environment) {
    *child = (dp_child){.output = create_stream(), .errors = create_stream()};
    if (child->output < 0 || child->errors < 0)
        return errno;
    keep_exit_codes();
    launch plan = {child, argv, environment, getpid(), sysconf(_SC_OPEN_MAX)};
    _Alignas(16) char stack[64 * DP_KIB];
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int pid = clone(become_program, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, &plan);
    int failure = pid < 0 ? errno : plan.failure;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    child->pid = pid < 0 ? 0 : pid;
    return failure;
}

bool dp_child_has_ended(dp_child *child) {
    int status = 0;
    pid_t ended = waitpid(child->pid, &status, WNOHANG);
    if (ended == 0)
        return false;
    child->pid = 0;
    child->exit_code = ended < 0           ? 127
                       : WIFEXITED(status) ? WEXITSTATUS(status)
                                           : 128 + WTERMSIG(status);
    return true;
}

int64_t dp_child_output_size(const dp_child *child) {
    struct stat info;
    return fstat(child->output, &info) == 0 ? info.st_size : 0;
}

/* What it has read and written, on files and sockets alike; negative if that is unknown. */
static int64_t bytes_moved_by(pid_t process) {
    char *path = dp_format("/proc/%d/io", (int)process);
    dp_text text = {0};
    dp_error ignored;
    dp_file_read(path, 4 * DP_KIB, &text, &ignored);
    /* The first line is "rchar:", which gVisor spells "char:". */
    const char *in = text.data ? strchr(text.data, ':') : NULL;
    const char *out = text.data ? strstr(text.data, "wchar:") : NULL;
    int64_t bytes =
        in && out ? strtoll(in + 1, NULL, 10) + strtoll(out + strlen("wchar:"), NULL, 10) : -1;
    free(text.data);
    free(path);
    return bytes;
}

/* The whole group counts, because the program may be a script around the real one. The count is
 * coarse, because an idle program still wakes itself with a byte now and then. */
int64_t dp_child_activity(const dp_child *child) {
    int64_t bytes = bytes_moved_by(child->pid);
    DIR *processes = bytes < 0 ? NULL : opendir("/proc");
    if (!processes)
        return -1;
    for (const struct dirent *entry = NULL; (entry = readdir(processes));) {
        pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);
        if (process > 0 && process != child->pid && getpgid(process) == child->pid)
            bytes += dp_max(bytes_moved_by(process), 0);
    }
    closedir(processes);
    return bytes / (4 * DP_KIB);
}

static int64_t kibibytes_of(const char *table, const char *row) {
    const char *line = table ? strstr(table, row) : NULL;
    return line ? strtoll(line + strlen(row), NULL, 10) : 0;
}

int64_t dp_unflushed_bytes(void) {
    dp_text table = {0};
    dp_error ignored;
    dp_file_read("/proc/meminfo", 64 * DP_KIB, &table, &ignored);
    int64_t sum = kibibytes_of(table.data, "\nDirty:") + kibibytes_of(table.data, "\nWriteback:");
    free(table.data);
    return sum * DP_KIB;
}

void dp_child_read(int stream, dp_text *text) {
    char block[16384];
    ssize_t length = 0;
    dp_text_add_bytes(text, "", 0);
    for (off_t at = 0; (length = pread(stream, block, sizeof block, at)) > 0; at += length)
        dp_text_add_bytes(text, block, (size_t)length);
}

void dp_child_close(dp_child *child) {
    if (child->pid > 0) {
        kill(-child->pid, SIGKILL);
        /* One that is stuck on a dead file server may never end. */
        for (double end = dp_now() + seconds_to_die; !dp_child_has_ended(child) && dp_now() < end;)
            usleep(1000);
    }
    if (child->output >= 0)
        close(child->output);
    if (child->errors >= 0)
        close(child->errors);
}
