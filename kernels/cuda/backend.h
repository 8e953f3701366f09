/* What the CUDA back end's files, and the NCCL transport, share. */
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/device.h"

DP_BEGIN_C

typedef struct dp_cublas dp_cublas;

typedef struct {
    dp_device base;
    cudaStream_t streams[DP_STREAM_COUNT];
    dp_cublas *cublas;
    int multiprocessors;
    int resident_threads;  /* This is the sum over all multiprocessors. */
    int most_shared_bytes; /* A block can have this much shared memory. */
    const void **prepared; /* These kernels have been through dp_cuda_prepare_kernel. */
    int prepared_count;
} dp_cuda_device;

static inline dp_cuda_device *dp_cuda(dp_device *device) {
    return (dp_cuda_device *)device;
}

dp_status dp_cuda_count(int *gpus, dp_error *err);
dp_status dp_cuda_open(int place, dp_device **out, dp_error *err);
/* Keeps a failure as the device's error unless it has one. Returns whether the call succeeded. */
bool dp_cuda_note(dp_device *device, cudaError_t result, const char *doing);

/* Lets a kernel have that much dynamic shared memory, the first time. It fails the device if the
 * kernel was built for a GPU before `least_capability`. */
void dp_cuda_prepare_kernel(dp_device *device, const void *kernel, size_t shared_bytes,
                            int least_capability);
void dp_cuda_note_occupancy(dp_device *device, const void *kernel, int threads,
                            size_t shared_bytes);

/* `count` products of one shape, their operands this many elements apart. */
typedef struct {
    int64_t count;
    int64_t a_step, b_step, c_step;
} dp_matmul_batch;

/* Leaves *out for dp_cublas_destroy, also on failure. */
dp_status dp_cublas_create(dp_device *device, dp_cublas **out, dp_error *err);
/* Accepts NULL. */
void dp_cublas_destroy(dp_device *device, dp_cublas *cublas);
void dp_cuda_matmul_batch(dp_device *device, const dp_matmul_args *args, dp_matmul_batch batch);
bool dp_cuda_reject_algorithms(dp_device *device, int64_t since, dp_label *name);

/* Adds the product's bias to its result, for when cuBLAS offers no epilogue. */
void dp_cuda_add_bias(dp_device *device, const dp_matmul_args *args);

typedef struct {
    dp_gradient first, second, third; /* Those without data are left out. */
} dp_column_sums;

/* Adds up `count` partial sums of `width` columns each into the first, as many after them into the
 * second, and so on. */
void dp_cuda_add_partials(dp_device *device, const float *partials, int64_t count, int64_t width,
                          dp_column_sums sums);
/* These two take any width, unlike the kernels in norm.cu. */
void dp_cuda_general_add_norm(dp_device *device, const dp_add_norm_args *args);
void dp_cuda_general_add_norm_backward(dp_device *device, const dp_add_norm_backward_args *args);
/* These two are called where dp_takes_flash_path says so. */
void dp_cuda_flash_attention(dp_device *device, const dp_attention_args *args);
void dp_cuda_flash_attention_backward(dp_device *device, const dp_attention_args *args);
/* Launches a kernel that does nothing, which shows whether the module has code for this GPU. */
void dp_cuda_launch_empty(dp_device *device);

/* The name under which a file here defines one of the list's kernels. */
#define DP_DECLARE_CUDA_KERNEL(name, type) void dp_cuda_##name(dp_device *, const type *);
DP_KERNELS(DP_DECLARE_CUDA_KERNEL)

DP_END_C
