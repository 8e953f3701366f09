#include "tests/unit/harness.h"

#include <CUnit/CUnit.h>
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_REPORTS = 10 }; /* For one test; a broken loop would print thousands. */

static char context[256];
static int64_t checks, failures; /* In the current test. */
static const char *skip_reason;

/* A child process shares this with its parent, and with the child that comes after it. */
typedef struct {
    int finished, failed;
    char running[200]; /* The test's name, or empty between tests. */
    bool is_spoiled;
} tally;

static tally own_tally, *progress = &own_tally;
static const test_fixture *current_fixture;
static int listed_tests;

void set_context(const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
}

bool is_near(double got, double wanted, double slack) {
    return isfinite(slack) && fabs(got - wanted) <= slack;
}

bool check_that(const char *file, int line, bool passed, const char *format, ...) {
    checks++;
    if (!passed && ++failures > MOST_REPORTS)
        return false;
    CU_assertImplementation(passed, (unsigned)line, format, file, "", CU_FALSE);
    if (passed)
        return true;
    va_list args;
    va_start(args, format);
    printf("  %s:%d: %s%s", file, line, context, context[0] ? ": " : "");
    vprintf(format, args);
    putchar('\n');
    va_end(args);
    return false;
}

bool check_int(const char *file, int line, const char *what, int64_t got, int64_t wanted) {
    return check_that(file, line, got == wanted, "%s is %" PRId64 ", not %" PRId64, what, got,
                      wanted);
}

bool check_near(const char *file, int line, const char *what, double got, double wanted,
                double slack) {
    return check_that(file, line, is_near(got, wanted, slack), "%s is %.12g, not %.12g +- %.3g",
                      what, got, wanted, slack);
}

bool check_text(const char *file, int line, const char *got, const char *wanted) {
    return check_that(file, line, got && strcmp(got, wanted) == 0, "got '%s', not '%s'",
                      got ? got : "(nothing)", wanted);
}

bool check_owned_text(const char *file, int line, char *got, const char *wanted) {
    bool passed = check_text(file, line, got, wanted);
    free(got);
    return passed;
}

bool check_contains(const char *file, int line, const char *text, const char *part) {
    return check_that(file, line, text && strstr(text, part), "'%s' lacks '%s'",
                      text ? text : "(nothing)", part);
}

void require_ok(const char *file, int line, dp_status status, const dp_error *err) {
    if (status == DP_OK) /* Setting up does not count as a check. */
        return;
    check_that(file, line, false, "%s", err->message);
    abandon_test();
}

void abandon_test(void) {
    CU_FAIL_FATAL("the test cannot go on");
    abort();
}

void skip_test(const char *reason) {
    skip_reason = reason;
}

static void start_test(CU_pTest test, CU_pSuite suite) {
    context[0] = '\0';
    checks = failures = 0;
    skip_reason = NULL;
    snprintf(progress->running, sizeof progress->running, "%s: %s", suite->pName, test->pName);
    if (current_fixture)
        alarm(current_fixture->seconds);
}

static void count_test(bool passed) {
    progress->running[0] = '\0';
    progress->finished++;
    progress->failed += !passed;
}

static void report_test(CU_pTest test, CU_pSuite suite, CU_pFailureRecord failure) {
    progress->is_spoiled = current_fixture && current_fixture->is_spoiled();
    bool passed = (checks > 0 || skip_reason) && !failure && !progress->is_spoiled;
    if (passed && skip_reason)
        printf("skipped %s (%s)\n", progress->running, skip_reason);
    else
        printf("%s %s (%" PRId64 " checks)\n", passed ? "ok    " : "FAILED", progress->running,
               checks);
    count_test(passed);
    if (progress->is_spoiled)
        _exit(EXIT_FAILURE);
}

static void add_suite(const test_suite *suite) {
    CU_pSuite added = CU_add_suite(suite->name, NULL, NULL);
    for (const test_case *test = suite->tests; test->run; test++) {
        if (listed_tests++ >= progress->finished)
            CU_add_test(added, test->name, test->run);
    }
}

static bool add_named(const test_suite *const *suites, const char *name) {
    while (*suites && strcmp((*suites)->name, name) != 0)
        suites++;
    if (*suites)
        add_suite(*suites);
    else
        fprintf(stderr, "there is no suite named %s\n", name);
    return *suites != NULL;
}

int run_suites(const test_suite *const *suites, char **names) {
    setvbuf(stdout, NULL, _IOLBF, 0); /* So that a crash shows how far it got. */
    bool ready = CU_initialize_registry() == CUE_SUCCESS;
    for (int i = 0; ready && !names[0] && suites[i]; i++)
        add_suite(suites[i]);
    for (int i = 0; ready && names[i]; i++)
        ready = add_named(suites, names[i]);
    CU_set_test_start_handler(start_test);
    CU_set_test_complete_handler(report_test);
    bool ran = ready && CU_run_all_tests() == CUE_SUCCESS && progress->finished > 0;
    printf("%d tests, %d failed\n", progress->finished, progress->failed);
    CU_cleanup_registry();
    return ran && progress->failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run_in_fixture(const test_suite *const *suites, char **names) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int status = current_fixture->open();
    if (status != EXIT_SUCCESS)
        return status;
    status = run_suites(suites, names);
    current_fixture->close();
    return status;
}

static void report_end(const char *during, int how) {
    if (WIFEXITED(how))
        printf("FAILED %s (exit status %d)\n", during, WEXITSTATUS(how));
    else
        printf("FAILED %s (%s)\n", during,
               WTERMSIG(how) == SIGALRM ? "out of time" : strsignal(WTERMSIG(how)));
}

int run_suites_apart(const test_suite *const *suites, char **names, const test_fixture *fixture) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    current_fixture = fixture;
    progress =
        mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int how = 0;
    for (bool goes_on = true; goes_on;) {
        pid_t child = progress == MAP_FAILED ? -1 : fork();
        if (child == 0)
            exit(run_in_fixture(suites, names));
        if (child < 0 || waitpid(child, &how, 0) < 0) {
            perror("cannot start the tests' process");
            return EXIT_FAILURE;
        }
        goes_on = progress->running[0] || progress->is_spoiled;
        progress->is_spoiled = false;
        if (progress->running[0]) {
            report_end(progress->running, how);
            count_test(false);
        } else if (!WIFEXITED(how)) {
            report_end("outside any test", how);
        }
    }
    return progress->failed == 0 && WIFEXITED(how) ? WEXITSTATUS(how) : EXIT_FAILURE;
}
