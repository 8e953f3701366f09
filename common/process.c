#include "common/process.h"

#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/clock.h"
#include "common/host.h"
#include "common/text.h"

static void nap(void) {
    poll(NULL, 0, 5);
}

pid_t dp_fork_dependent(void) {
    pid_t parent = getpid(), child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent) /* It died before that. */
            _exit(EXIT_FAILURE);
    }
    return child;
}

bool dp_child_runs(pid_t pid) {
    return waitpid(pid, NULL, WNOHANG) == 0;
}

void dp_kill_child(pid_t pid) {
    if (dp_child_runs(pid))
        kill(pid, SIGKILL);
}

void dp_await_child(pid_t pid, double seconds) {
    for (double deadline = dp_now() + seconds; dp_child_runs(pid) && dp_now() < deadline;)
        nap();
}

/* 0 after the last. */
static pid_t next_process(DIR *processes) {
    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        long pid = strtol(entry->d_name, NULL, 10);
        if (pid > 0)
            return (pid_t)pid;
    }
    return 0;
}

pid_t *dp_list_children(void) {
    pid_t *children = NULL;
    int count = 0;
    DIR *processes = opendir("/proc");
    for (pid_t pid; (pid = next_process(processes));) {
        if (dp_child_runs(pid))
            DP_APPEND(children, count, pid);
    }
    if (processes)
        closedir(processes);
    DP_APPEND(children, count, 0);
    return children;
}

bool dp_kill_descendants(double seconds) {
    for (double deadline = dp_now() + seconds; waitpid(-1, NULL, WNOHANG) >= 0; nap()) {
        if (dp_now() > deadline)
            return false;
        pid_t *children = dp_list_children();
        for (const pid_t *child = children; *child; child++)
            kill(*child, SIGKILL);
        free(children);
    }
    return true;
}

/* A process that has ended shows no environment, even before it is reaped. */
static bool is_live_rank(pid_t pid) {
    char path[64], *variable = NULL;
    snprintf(path, sizeof path, "/proc/%d/environ", (int)pid);
    FILE *environment = fopen(path, "re");
    if (!environment)
        return false;
    bool found = false;
    for (size_t capacity = 0; !found && getdelim(&variable, &capacity, '\0', environment) > 0;)
        found = dp_starts_with(variable, "OMPI_COMM_WORLD_RANK=");
    free(variable);
    fclose(environment);
    return found;
}

bool dp_session_has_rank(pid_t session) {
    DIR *processes = opendir("/proc");
    bool found = false;
    for (pid_t pid; !found && (pid = next_process(processes));)
        found = getsid(pid) == session && is_live_rank(pid);
    if (processes)
        closedir(processes);
    return found;
}

int dp_count_ranks_of(pid_t mpirun) {
    DIR *processes = opendir("/proc");
    int count = 0;
    for (pid_t pid; (pid = next_process(processes));)
        count += dp_parent_of(pid) == mpirun && is_live_rank(pid);
    if (processes)
        closedir(processes);
    return count;
}
