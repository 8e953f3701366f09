#include "launcher/launch/script_guard.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/log.h"
#include "common/process.h"
#include "common/text.h"
#include "launcher/launch/signals.h"

enum { END_SIGNAL = SIGHUP, CANNOT_RUN = 127, SIGNALLED = 128 };

static const double time_to_die = 30; /* A GPU's memory is released slowly. */

static int shell_code(int status) {
    return WIFEXITED(status) ? WEXITSTATUS(status) : SIGNALLED + WTERMSIG(status);
}

/* Not by fork, which is unsafe once MPI has registered memory with a network card. */
static int spawn_self(char *const *words, char *const *environment, pid_t *pid) {
    posix_spawnattr_t attributes;
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &all);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int failure = posix_spawn(pid, "/proc/self/exe", NULL, &attributes, words, environment);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

dp_status dp_guard_start(char *const *command, char *const *environment, dp_guard *guard,
                         dp_error *err) {
    dp_strings words = {0};
    dp_strings_add(&words, dp_copy("dptrain"));
    dp_strings_add(&words, dp_copy("launch"));
    dp_strings_add(&words, dp_copy(DP_GUARD_OPTION));
    dp_strings_add(&words, dp_format("%d", (int)getpid()));
    dp_strings_add(&words, dp_copy("--"));
    for (char *const *word = command; *word; word++)
        dp_strings_add(&words, dp_copy(*word));
    dp_strings_add(&words, NULL);
    int failure = spawn_self(words.items, environment, &guard->pid);
    dp_strings_free(&words);
    guard->exit_code = failure ? CANNOT_RUN : DP_STILL_RUNNING;
    if (failure)
        return dp_fail(err, DP_FAULT, "cannot start a process: %s", strerror(failure));
    return DP_OK;
}

void dp_guard_look(dp_guard *guard) {
    int status = 0;
    pid_t ended = guard->exit_code == DP_STILL_RUNNING ? waitpid(guard->pid, &status, WNOHANG) : 0;
    if (ended != 0)
        guard->exit_code = ended > 0 ? shell_code(status) : EXIT_FAILURE;
}

static void send_order(const dp_guard *guard, int number) {
    if (guard->exit_code == DP_STILL_RUNNING)
        kill(guard->pid, number);
}

void dp_guard_ask_to_stop(const dp_guard *guard) {
    send_order(guard, SIGTERM);
}

void dp_guard_end(const dp_guard *guard) {
    send_order(guard, END_SIGNAL);
}

static _Noreturn void become_command(char *const *command) {
    dp_signals_unblock();
    execvp(command[0], command);
    dp_log_error("cannot run %.500s: %s", command[0], strerror(errno));
    _exit(CANNOT_RUN);
}

/* One of the three that the guard awaits, or -1 after a while. */
static int next_signal(void) {
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIGTERM);
    sigaddset(&awaited, END_SIGNAL);
    return sigtimedwait(&awaited, NULL, &(struct timespec){.tv_sec = 1});
}

/* SIGTERM goes to the command alone: PyTorch fails in mid-save if its loader's workers die. */
static int await_command(pid_t command, bool *was_asked) {
    for (int number; (number = next_signal()) != END_SIGNAL;) {
        if (number == SIGTERM && !*was_asked)
            *was_asked = kill(command, SIGTERM) == 0;
        int status = 0;
        for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
            if (ended == command)
                return shell_code(status);
        }
    }
    return SIGNALLED + SIGKILL;
}

static bool is_among(pid_t pid, const pid_t *list) {
    while (list && *list && *list != pid)
        list++;
    return list && *list;
}

/* A shell script dies of SIGTERM without passing it on, so each orphan gets it, once. */
static void await_orphans(void) {
    pid_t *asked = NULL;
    do {
        pid_t *orphans = dp_list_children();
        for (const pid_t *orphan = orphans; *orphan; orphan++) {
            if (!is_among(*orphan, asked))
                kill(*orphan, SIGTERM);
        }
        free(asked);
        asked = orphans;
    } while (waitpid(-1, NULL, WNOHANG) >= 0 && next_signal() != END_SIGNAL);
    free(asked);
}

static int watch(pid_t command) {
    bool was_asked = false;
    int exit_code = await_command(command, &was_asked);
    /* A scheduler that signals every process may have reached the command first. */
    if (exit_code == SIGNALLED + SIGTERM && (was_asked || next_signal() == SIGTERM))
        await_orphans();
    return exit_code;
}

int dp_guard_main(int count, char *const *arguments) {
    setsid(); /* mpirun signals and kills a rank's whole process group. */
    prctl(PR_SET_NAME, "dptrain-guard");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, END_SIGNAL);
    if (count < 3 || getppid() != strtol(arguments[0], NULL, 10))
        return EXIT_FAILURE;
#ifdef SYS_close_range
    syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0); /* MPI's sockets. */
#endif
    pid_t command = dp_fork_dependent();
    if (command == 0)
        become_command(arguments + 2);
    if (command < 0)
        dp_log_error("cannot start a process: %s", strerror(errno));
    int exit_code = command > 0 ? watch(command) : EXIT_FAILURE;
    dp_kill_descendants(time_to_die);
    return exit_code;
}
