/* All that memory planning needs to know of a device, which therefore need not be present. */
#pragma once

#include "common/base.h"

typedef enum { DP_DEVICE_CPU, DP_DEVICE_CUDA } dp_device_kind;

static inline const char *dp_device_kind_name(dp_device_kind kind) {
    return kind == DP_DEVICE_CUDA ? "cuda" : "cpu";
}

enum { DP_ALIGNMENT = 256 }; /* Every allocation has this alignment. */

typedef struct {
    dp_device_kind kind;
    int capability;    /* CUDA: 80 for sm_80. */
    int threads;       /* Only a CPU has this. */
    bool avoids_flash; /* CUDA: flash attention has failed the self-check. */
} dp_target;
