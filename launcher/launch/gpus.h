/* Counts this machine's GPUs in a short-lived child. CUDA counts them once a process, and does not
 * survive a fork, so the supervisor must never load it. */
#pragma once

#include "kernels/select.h"

/* `gpus` is 0 where the job would use the CPU. A request to stop ends the wait, with its status. */
dp_status dp_gpus_count(dp_device_choice choice, int *gpus, dp_error *err);
