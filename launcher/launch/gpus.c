#include "launcher/launch/gpus.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/process.h"
#include "common/stop.h"
#include "launcher/launch/signals.h"

static const double driver_timeout = 120;

/* The result is small enough to cross a pipe in one piece. */
typedef struct {
    dp_status status;
    int gpus;
    dp_error err;
} count_result;

typedef struct {
    dp_device_choice choice;
    int output;
} count_task;

static int count_in_child(void *context) {
    const count_task *task = context;
    count_result result = {0};
    dp_device_request request = {.choice = task->choice, .system_root = ""};
    result.status = dp_device_count_gpus(&request, &result.gpus, &result.err);
    return write(task->output, &result, sizeof result) != sizeof result;
}

static dp_status receive(int input, int *gpus, dp_error *err) {
    for (double deadline = dp_now() + driver_timeout; !dp_signals_wait(input, 1);) {
        DP_TRY(dp_stop_check(err));
        if (dp_now() > deadline)
            return dp_fail(err, DP_FAULT, "the GPU driver does not answer");
    }
    count_result result;
    if (read(input, &result, sizeof result) != sizeof result)
        return dp_fail(err, DP_FAULT, "the process that counts the GPUs crashed");
    *gpus = result.gpus;
    *err = result.err;
    return result.status;
}

dp_status dp_gpus_count(dp_device_choice choice, int *gpus, dp_error *err) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return dp_fail(err, DP_FAULT, "cannot count the GPUs: %s", strerror(errno));
    dp_process_options options = {.function = count_in_child,
                                  .context = &(count_task){choice, ends[1]},
                                  .parent_death_signal = SIGKILL};
    pid_t child = 0;
    int failure = dp_process_start(&options, &child);
    dp_status status = DP_OK;
    if (failure)
        status = dp_fail(err, DP_FAULT, "cannot count the GPUs: %s", strerror(failure));
    close(ends[1]);
    if (child > 0) {
        status = receive(ends[0], gpus, err);
        dp_process_kill(child);
        dp_process_await(child, 5);
    }
    close(ends[0]);
    return status;
}
