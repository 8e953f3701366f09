/* Tests every kernel of one back end, and a whole model on it. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/select.h"
#include "tests/unit/ops/bench.h"
#include "tests/unit/ops/suites.h"

static const char usage[] = "usage: op_tests cpu|cpu-16-lanes|cuda [--threads N] [SUITE...]\n";

/* A GPU that is there but unusable is a failure, not a reason to skip. */
static bool has_no_gpu(void) {
    dp_device_request request = {.choice = DP_CHOOSE_AUTO, .threads = 1, .system_root = ""};
    dp_selection selection;
    dp_error err;
    if (dp_device_select(&request, &selection, &err) != DP_OK)
        return false;
    dp_device_close(selection.device);
    return selection.module == NULL;
}

static bool is_backend(const char *word) {
    return !strcmp(word, "cpu") || !strcmp(word, "cpu-16-lanes") || !strcmp(word, "cuda");
}

static int run(const char *backend, int threads, char **names) {
    const test_suite *const suites[] = {&comparison_suite,
                                        &matmul_suite,
                                        &elementwise_suite,
                                        &embedding_suite,
                                        &norm_suite,
                                        &attention_suite,
                                        &flash_suite,
                                        &loss_suite,
                                        &optimizer_suite,
                                        &exact_suite,
                                        &verdict_suite,
                                        &swiglu_suite,
                                        &rotary_suite,
                                        &pointwise_suite,
                                        &row_loss_suite,
                                        &model_suite,
                                        threads > 1 ? &repeat_suite
                                        : names[0]  ? &large_suite
                                                    : NULL,
                                        NULL};
    dp_error err;
    dp_status status = open_device(backend, threads, &err);
    if (status != DP_OK) {
        puts(err.message);
        /* The CPU's only bad input is an instruction set that it lacks. */
        bool absent = strcmp(backend, "cuda") == 0 ? has_no_gpu() : status == DP_BAD_INPUT;
        return absent ? DP_SKIP_STATUS : EXIT_FAILURE;
    }
    printf("On %s\n", device->info.name);
    int result = run_suites(suites, names);
    close_device();
    return result;
}

int main(int argc, char **argv) {
    bool has_threads = argc > 3 && strcmp(argv[2], "--threads") == 0;
    int threads = has_threads ? (int)strtol(argv[3], NULL, 10) : 1;
    if (argc < 2 || !is_backend(argv[1]) || threads < 1) {
        fputs(usage, stderr);
        return EXIT_FAILURE;
    }
    return run(argv[1], threads, argv + (has_threads ? 4 : 2));
}
