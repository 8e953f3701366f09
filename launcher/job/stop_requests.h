/* How a job is asked to stop or to save: signals, and files in the run folder. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "common/error.h"

/* SIGTERM, SIGUSR1 and SIGHUP preempt, SIGINT stops and SIGUSR2 saves. A repeat changes nothing. */
void dp_handle_signals(void);
/* Whether the program was started with SIGHUP ignored, as it then stays. */
bool dp_is_under_nohup(void);

/* Starts zeroed. */
typedef struct {
    char *stop_path, *save_path;
    pthread_t thread;
    bool running;
    atomic_bool ending, saw_stop;
} dp_request_files;

/* Watches for STOP and SAVE from a thread, so that a slow file system never delays a step. */
dp_status dp_request_files_watch(dp_request_files *files, const char *run_dir, dp_error *err);
/* Removes the STOP file if the job's `outcome` has honoured it. */
void dp_request_files_close(dp_request_files *files, dp_status outcome);
