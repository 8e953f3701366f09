/* Each option for starting a child, as the child itself sees it. */
#include "common/process.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/child.h"
#include "common/text.h"
#include "tests/unit/host/suites.h"

#define WORDS(...) ((char *const[]){__VA_ARGS__, NULL})

static int exit_code_of(pid_t child) {
    int status = 0;
    return waitpid(child, &status, 0) == child ? dp_exit_code(status) : -1;
}

static int run(dp_process_options options) {
    pid_t child = 0;
    return dp_process_start(&options, &child) == 0 ? exit_code_of(child) : -1;
}

static char *output_of(dp_process_options options) {
    int ends[2];
    char text[256] = "";
    if (pipe2(ends, O_CLOEXEC) != 0)
        return dp_copy("no pipe");
    options.output = ends[1];
    run(options);
    close(ends[1]);
    ssize_t length = read(ends[0], text, sizeof text);
    close(ends[0]);
    return dp_copy_n(text, (size_t)dp_max(length, 0));
}

static void a_command_gets_its_name_environment_and_streams(void) {
    dp_process_options options = {
        .command = WORDS("alias", "-c", "echo $0 $WORD ${HOME-none}; readlink /proc/self/fd/0"),
        .program = "sh",
        .environment = WORDS("WORD=given"),
        .has_no_input = true};
    CHECK_OWNED_TEXT(output_of(options), "alias given none\n/dev/null\n");
}

static void other_descriptors_are_closed_on_request(void) {
    int spare = fcntl(STDERR_FILENO, F_DUPFD, 50);
    char *path = dp_format("/proc/self/fd/%d", spare);
    dp_process_options options = {.command = WORDS("test", "-L", path)};
    CHECK(run(options) == 0);
    options.closes_other_descriptors = true;
    CHECK(run(options) == 1);
    close(spare);
    free(path);
}

static int return_cause(const char *program, int cause) {
    return cause;
}

static void a_missing_program_is_reported_by_the_caller_or_the_child(void) {
    dp_process_options options = {.command = WORDS("dptrain-has-no-such-program")};
    pid_t child = 1;
    CHECK(dp_process_start(&options, &child) == ENOENT && child == 0);
    CHECK(waitpid(-1, NULL, WNOHANG) < 0);
    options.on_cannot_run = return_cause;
    CHECK(run(options) == ENOENT);
}

static int find_own_group(void *unused) {
    return getsid(0) == getpid()    ? DP_OWN_SESSION
           : getpgid(0) == getpid() ? DP_OWN_GROUP
                                    : DP_SAME_GROUP;
}

static void a_child_can_lead_a_group_or_a_session(void) {
    for (dp_process_group group = DP_SAME_GROUP; group <= DP_OWN_SESSION; group++)
        CHECK(run((dp_process_options){.function = find_own_group, .group = group}) == (int)group);
}

/* Returns the last four hexadecimal digits of that mask, which stand for signals 16 down to 1. */
static char *signals_of_command(const char *field, dp_signal_mask blocked, bool resets_signals) {
    char *script = dp_format("s/^%s:.*(....)$/\\1/p", field);
    char *mask =
        output_of((dp_process_options){.command = WORDS("sed", "-nE", script, "/proc/self/status"),
                                       .blocked = blocked,
                                       .resets_signals = resets_signals});
    free(script);
    return mask;
}

static void a_child_blocks_the_signals_that_it_is_told_to(void) {
    sigset_t hangup, before;
    sigemptyset(&hangup);
    sigaddset(&hangup, SIGHUP);
    sigprocmask(SIG_SETMASK, &hangup, &before);
    CHECK_OWNED_TEXT(signals_of_command("SigBlk", DP_BLOCK_NONE, false), "0000\n");
    CHECK_OWNED_TEXT(signals_of_command("SigBlk", DP_BLOCK_SIGTERM, false), "4000\n");
    CHECK_OWNED_TEXT(signals_of_command("SigBlk", DP_BLOCK_ALL, false), "feff\n");
    CHECK_OWNED_TEXT(signals_of_command("SigBlk", DP_BLOCK_SAME, false), "0001\n");
    sigprocmask(SIG_SETMASK, &before, NULL);
}

static void an_ignored_signal_stays_so_unless_it_is_reset(void) {
    sighandler_t before = signal(SIGHUP, SIG_IGN);
    char *ignored = signals_of_command("SigIgn", DP_BLOCK_SAME, false);
    CHECK(strtol(ignored, NULL, 16) & 1);
    CHECK_OWNED_TEXT(signals_of_command("SigIgn", DP_BLOCK_SAME, true), "0000\n");
    free(ignored);
    signal(SIGHUP, before);
}

static int start_grandchild_and_end(void *unused) {
    dp_process_options options = {.command = WORDS("sleep", "5"), .parent_death_signal = SIGKILL};
    pid_t grandchild = 0;
    return dp_process_start(&options, &grandchild);
}

static void a_child_can_die_with_its_parent(void) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    CHECK(run((dp_process_options){.function = start_grandchild_and_end}) == 0);
    int status = 0;
    CHECK(wait(&status) > 0 && dp_exit_code(status) == DP_EXIT_SIGNALLED + SIGKILL);
    prctl(PR_SET_CHILD_SUBREAPER, 0);
}

static void a_helper_leaves_its_output_and_exit_code(void) {
    dp_child child;
    dp_error err;
    dp_text said = {0};
    REQUIRE(dp_child_start(&child, WORDS("sh", "-c", "echo b >&2; echo a; exit 3"), environ) == 0);
    CHECK(dp_child_await(&child, INFINITY, DP_NO_TICKER, &err) == DP_OK && child.exit_code == 3);
    dp_child_read(child.output, &said);
    dp_child_read(child.errors, &said);
    CHECK_OWNED_TEXT(said.data, "a\nb\n");
    dp_child_close(&child);
}

static void a_helper_that_runs_out_of_time_is_killed_on_closing(void) {
    dp_child child;
    dp_error err = {""};
    REQUIRE(dp_child_start(&child, WORDS("sleep", "60"), environ) == 0);
    pid_t pid = child.pid;
    CHECK(dp_child_await(&child, 0.05, DP_NO_TICKER, &err) == DP_FAULT);
    CHECK_CONTAINS(err.message, "had not ended");
    dp_child_close(&child);
    CHECK(kill(pid, 0) < 0);
}

HOST_SUITE("process", TEST(a_command_gets_its_name_environment_and_streams),
           TEST(other_descriptors_are_closed_on_request),
           TEST(a_missing_program_is_reported_by_the_caller_or_the_child),
           TEST(a_child_can_lead_a_group_or_a_session),
           TEST(a_child_blocks_the_signals_that_it_is_told_to),
           TEST(an_ignored_signal_stays_so_unless_it_is_reset),
           TEST(a_child_can_die_with_its_parent), TEST(a_helper_leaves_its_output_and_exit_code),
           TEST(a_helper_that_runs_out_of_time_is_killed_on_closing));
