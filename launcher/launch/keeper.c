#include "launcher/launch/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/outlet.h"
#include "common/process.h"
#include "common/thread.h"
#include "launcher/cli/link.h"
#include "launcher/launch/signals.h"

static const double look_interval = 0.25;
static const double time_without_ranks = 5; /* A sound mpirun follows its ranks in 2 s. */
static const double time_to_abort = 3;
static const double time_to_relay = 3;
static const double time_to_die = 30; /* A GPU's memory is released slowly. */

/* Schedulers send SIGTERM to every process of a job, and mpirun would answer it by killing the
 * ranks in mid-save. It unblocks all signals for the processes that it starts. */
dp_status dp_exec_shielded(char *const *command) {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    execvp(command[0], command);
    dp_status status = errno == ENOENT ? DP_BAD_INPUT : DP_FAULT;
    dp_log_error("cannot run %s: %s; Open MPI must be on PATH", command[0], strerror(errno));
    return status;
}

static _Noreturn void become_mpirun(char *const *command, int output, int messages) {
    setsid();
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    dup2(nothing, STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    dup2(messages, STDERR_FILENO);
    dp_status status = dp_exec_shielded(command);
    dp_link_report("outcome", status);
    _exit((int)status);
}

/* An mpirun that waited for a stalled stderr would pass on neither signals nor reports. */
static void *relay(void *messages) {
    char bytes[8192];
    for (ssize_t count; (count = read(*(int *)messages, bytes, sizeof bytes)) > 0;)
        dp_outlet_write(DP_OUTLET_STDERR, bytes, (size_t)count);
    return NULL;
}

static _Noreturn void give_up(int cause) {
    dp_log_error("cannot start mpirun: %s", strerror(cause));
    _exit(EXIT_FAILURE);
}

/* Returns when mpirun has ended or should be ended. */
static void watch(pid_t mpirun, int orders) {
    double last_saw_rank = 0;
    for (;;) {
        bool has_order = dp_signals_wait(orders, look_interval);
        unsigned char number = 0;
        if (!dp_child_runs(mpirun) || (has_order && read(orders, &number, 1) != 1))
            return;
        if (has_order)
            kill(mpirun, number);
        if (dp_session_has_rank(mpirun)) {
            last_saw_rank = dp_now();
        } else if (last_saw_rank > 0 && dp_now() - last_saw_rank > time_without_ranks) {
            dp_log_warning("mpirun is still there after its ranks have gone; ending it");
            dp_kill_child(mpirun); /* It is aborting already, and would crash on SIGHUP. */
            return;
        }
    }
}

/* On SIGHUP mpirun ends the ranks on other nodes, and removes its temporary files. */
static void clear_away(pid_t mpirun) {
    if (dp_child_runs(mpirun))
        kill(mpirun, SIGHUP);
    dp_await_child(mpirun, time_to_abort);
    dp_kill_child(mpirun);
    if (!dp_kill_descendants(time_to_die))
        dp_log_warning("some of the job's processes cannot be killed; a driver or disk is stuck");
}

static _Noreturn void keep(char *const *command, const char *token, int orders, int output) {
    setsid(); /* What kills the supervisor's process group must spare the keeper. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_NAME, "dptrain-keeper");
    setenv(DP_LINK_VARIABLE, token, 1);
    int messages[2];
    pid_t mpirun = pipe2(messages, O_CLOEXEC) == 0 ? dp_fork_dependent() : -1;
    if (mpirun < 0)
        give_up(errno);
    if (mpirun == 0)
        become_mpirun(command, output, messages[1]);
    close(messages[1]);
    pthread_t relayer;
    int failure = dp_thread_start("relay", relay, &messages[0], &relayer);
    if (failure)
        give_up(failure);
    watch(mpirun, orders);
    clear_away(mpirun);
    dp_thread_join_within(relayer, time_to_relay);
    _exit(EXIT_SUCCESS);
}

static void close_once(int *descriptor) {
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

dp_status dp_keeper_start(char *const *command, const char *token, dp_keeper *out, dp_error *err) {
    int orders[2] = {-1, -1}, output[2] = {-1, -1};
    bool has_pipes = pipe2(orders, O_CLOEXEC | O_NONBLOCK) == 0 && pipe2(output, O_CLOEXEC) == 0;
    *out = (dp_keeper){has_pipes ? fork() : -1, orders[1], output[0]};
    if (out->pid == 0) {
        close(orders[1]); /* It keeps output[0]: without a reader, mpirun's writes would fail. */
        keep(command, token, orders[0], output[1]);
    }
    int cause = errno;
    close_once(&orders[0]);
    close_once(&output[1]);
    if (out->pid > 0)
        return DP_OK;
    close_once(&out->orders);
    close_once(&out->output);
    return dp_fail(err, DP_FAULT, "cannot start mpirun: %s", strerror(cause));
}

void dp_keeper_signal(const dp_keeper *keeper, int number) {
    unsigned char order = (unsigned char)number;
    if (keeper->orders >= 0 && write(keeper->orders, &order, 1) != 1 && errno != EPIPE)
        dp_log_warning("cannot pass a signal on to mpirun: %s", strerror(errno));
}

void dp_keeper_end_job(dp_keeper *keeper) {
    close_once(&keeper->orders);
}

void dp_keeper_close(dp_keeper *keeper) {
    dp_keeper_end_job(keeper);
    dp_await_child(keeper->pid, time_to_abort + time_to_die + time_to_relay + 1);
    close_once(&keeper->output);
}
