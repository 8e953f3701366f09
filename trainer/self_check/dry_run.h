/* Finds the kernel calls that a job will make, by going through its steps on a device that has no
 * memory and computes nothing. */
#pragma once

#include "trainer/data/sampler.h"
#include "trainer/optim/optimizer.h"
#include "trainer/self_check/references/fixture.h"

/* What a job's calls depend on. All of it is borrowed. */
typedef struct {
    const dp_replica_spec *spec;
    const dp_optimizer_options *optimizer;
    const dp_sampler *training, *validation; /* Each is NULL if the job does not do that. */
    int64_t steps;
    bool lengths_vary; /* Micro-batches of short examples are shorter. */
} dp_workload;

/* One call, and the reference that can check it. */
typedef struct {
    const void *args; /* Its pointers say only which tensors there are, and how they are aligned. */
    void (*verify)(dp_fixture *, const void *args);
    const dp_attention_shape *attention; /* NULL unless it is one of the two attention kernels. */
} dp_kernel_call;

/* Gives `visit` each call, most of them many times, in the same order on every rank. It ends early
 * once `visit` returns false. */
void dp_dry_run(const dp_workload *workload,
                bool (*visit)(void *context, const dp_kernel_call *call), void *context);
