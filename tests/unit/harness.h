/* A thin layer over CUnit: suites as tables, and checks that say what they saw. */
#pragma once

#include "common/error.h"

typedef struct {
    const char *name;
    void (*run)(void);
} test_case;

typedef struct {
    const char *name;
    const test_case *tests; /* Ends with a zeroed one. */
} test_suite;

/* clang-format off */
#define TEST(function) {#function, function}
#define SUITE(name, ...) {name, (const test_case[]){__VA_ARGS__, {0}}}
/* clang-format on */

/* Runs the named suites, or all if `names` is empty; both lists end with NULL. Returns the exit
 * status. A test that checks nothing fails. */
int run_suites(const test_suite *const *suites, char **names);

/* What tests share, and may spoil: a GPU after an illegal access serves only a new process. */
typedef struct {
    int (*open)(void); /* Returns an exit status; the tests run only after EXIT_SUCCESS. */
    bool (*is_spoiled)(void);
    void (*close)(void);
    unsigned seconds; /* For one test, or 0 for no limit. */
} test_fixture;

/* As run_suites, but in a child process. After a test that spoils the fixture, crashes or takes too
 * long, the others go on in a new one. */
int run_suites_apart(const test_suite *const *suites, char **names, const test_fixture *fixture);

/* Names what the current test is trying, for the failures that follow. */
void set_context(const char *format, ...) DP_PRINTF(1);

/* Each check yields whether it passed. REQUIRE also ends the test when it did not. */
#define CHECK_THAT(passed, ...) check_that(__FILE__, __LINE__, passed, __VA_ARGS__)
#define CHECK(passed) CHECK_THAT(passed, "%s", #passed)
#define REQUIRE(passed) (CHECK(passed) ? (void)0 : abandon_test())
#define CHECK_INT(got, wanted) check_int(__FILE__, __LINE__, #got, got, wanted)
#define CHECK_NEAR(got, wanted, slack) check_near(__FILE__, __LINE__, #got, got, wanted, slack)
#define CHECK_TEXT(got, wanted) check_text(__FILE__, __LINE__, got, wanted)
/* Also frees `got`. */
#define CHECK_OWNED_TEXT(got, wanted) check_owned_text(__FILE__, __LINE__, got, wanted)
#define CHECK_CONTAINS(text, part) check_contains(__FILE__, __LINE__, text, part)
#define REQUIRE_OK(status, err) require_ok(__FILE__, __LINE__, status, err)

/* False if any of the three is NaN or infinite. */
bool is_near(double got, double wanted, double slack);

bool check_that(const char *file, int line, bool passed, const char *format, ...) DP_PRINTF(4);
bool check_int(const char *file, int line, const char *what, int64_t got, int64_t wanted);
bool check_near(const char *file, int line, const char *what, double got, double wanted,
                double slack);
bool check_text(const char *file, int line, const char *got, const char *wanted);
bool check_owned_text(const char *file, int line, char *got, const char *wanted);
bool check_contains(const char *file, int line, const char *text, const char *part);
void require_ok(const char *file, int line, dp_status status, const dp_error *err);
_Noreturn void abandon_test(void);
/* Reports the current test as skipped, unless a check fails. The test then returns by itself. */
void skip_test(const char *reason);
