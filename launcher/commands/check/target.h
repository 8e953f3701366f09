/* The device that `dptrain check` plans for, which need not be there. */
#pragma once

#include "comm/group.h"
#include "kernels/device.h"
#include "launcher/config/config.h"

/* A field is 0 if the user did not give its option. */
typedef struct {
    int64_t ranks, gpu_memory, capability;
} dp_check_wishes;

typedef struct {
    dp_device_info device;
    int ranks;
    bool is_here;
} dp_check_target;

/* Finds the device that training would choose here, unless the wishes or the config call for a GPU
 * that it lacks. */
dp_status dp_check_target_find(const dp_config *config, dp_group *group, dp_check_wishes wishes,
                               dp_check_target *target, dp_error *err);
