/* What CUDA and NCCL say of themselves and of the visible GPUs. */
#pragma once

#include <stdio.h>

#include "common/units.h"

enum { DP_MOST_GPUS = 64 };

typedef struct {
    char name[64];
    int capability; /* 80 for sm_80. */
    int64_t bytes;
    uint64_t peers; /* A bit for each GPU whose memory this one can reach directly. */
} dp_gpu_facts;

typedef struct {
    int driver, runtime;       /* 12020 for CUDA 12.2. Without a driver, 0. */
    int nccl, nccl_when_built; /* 21903 for 2.19.3. */
    int cublas;                /* 130100 for 13.1.0. */
    int count;
    dp_gpu_facts gpus[DP_MOST_GPUS];
} dp_survey;

static inline dp_label dp_cuda_version_label(int version) {
    dp_label label;
    snprintf(label.text, sizeof label.text, "%d.%d", version / 1000, version % 1000 / 10);
    return label;
}

/* This is for NCCL's and cuBLAS's versions. */
static inline dp_label dp_library_version_label(int version) {
    dp_label label;
    snprintf(label.text, sizeof label.text, "%d.%d.%d", version / 10000, version / 100 % 100,
             version % 100);
    return label;
}
