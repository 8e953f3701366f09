/* Choosing and opening this rank's device. */
#pragma once

#include "kernels/module.h"

typedef enum { DP_CHOOSE_AUTO, DP_CHOOSE_CUDA, DP_CHOOSE_CPU } dp_device_choice;

typedef struct {
    dp_device_choice choice;
    int place;               /* This rank's place among its node's ranks. */
    int threads;             /* For the CPU. */
    const char *system_root; /* Where /dev, /proc and /sys are; "" but in tests. */
    bool is_from_flag;       /* Errors then speak of --device, and not of run.device. */
} dp_device_request;

typedef struct {
    dp_device *device;       /* The caller closes it. */
    const dp_module *module; /* NULL on the CPU. */
    const char *reason;      /* Why `auto` chose this, for the banner; else NULL. */
} dp_selection;

/* `auto` takes the CPU only if the machine has no NVIDIA GPU or CUDA_VISIBLE_DEVICES hides them
 * all, and never under DPTRAIN_REQUIRE_GPU=1. GPUs that cannot be used are an error.
 * DPTRAIN_CUDA_MODULE names another module to load. */
dp_status dp_device_select(const dp_device_request *request, dp_selection *out, dp_error *err);
/* How many GPUs the ranks of this node would choose from; 0 if they would take the CPU. It loads
 * CUDA for good, and fails where dp_device_select would. */
dp_status dp_device_count_gpus(const dp_device_request *request, int *gpus, dp_error *err);
