/* The device interface on the CUDA runtime. */
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/alloc.h"
#include "kernels/cuda/errors.h"

static cudaStream_t stream_of(dp_device *device, dp_stream stream) {
    return dp_cuda(device)->streams[stream];
}

static void cuda_close(dp_device *device) {
    dp_cublas_destroy(device, dp_cuda(device)->cublas);
    for (int stream = 0; stream < DP_STREAM_COUNT; stream++) {
        if (stream_of(device, stream))
            cudaStreamDestroy(stream_of(device, stream));
    }
    free((void *)dp_cuda(device)->prepared);
    free(device);
}

static dp_status cuda_alloc(dp_device *device, dp_memory memory, int64_t bytes, void **out,
                            dp_error *err) {
    if (memory == DP_MEMORY_DEVICE)
        return dp_cuda_status(cudaMalloc(out, (size_t)bytes), "cudaMalloc", err);
    return dp_cuda_status(cudaHostAlloc(out, (size_t)bytes, cudaHostAllocDefault), "cudaHostAlloc",
                          err);
}

static void cuda_free(dp_device *device, dp_memory memory, void *block) {
    dp_cuda_note(device, memory == DP_MEMORY_DEVICE ? cudaFree(block) : cudaFreeHost(block),
                 "freeing memory");
}

static void cuda_copy(dp_device *device, dp_stream stream, dp_direction direction, void *to,
                      const void *from, int64_t bytes) {
    enum cudaMemcpyKind kind = direction == DP_TO_DEVICE ? cudaMemcpyHostToDevice
                               : direction == DP_TO_HOST ? cudaMemcpyDeviceToHost
                                                         : cudaMemcpyDeviceToDevice;
    dp_cuda_note(device, cudaMemcpyAsync(to, from, (size_t)bytes, kind, stream_of(device, stream)),
                 "a copy");
}

static void cuda_zero(dp_device *device, void *data, int64_t bytes) {
    cudaStream_t stream = stream_of(device, DP_STREAM_COMPUTE);
    dp_cuda_note(device, cudaMemsetAsync(data, 0, (size_t)bytes, stream), "zeroing memory");
}

static dp_event *cuda_event_create(dp_device *device, bool timed) {
    cudaEvent_t event = NULL;
    unsigned flags = timed ? cudaEventDefault : cudaEventDisableTiming;
    bool created = dp_cuda_note(device, cudaEventCreateWithFlags(&event, flags), "making an event");
    return created ? (dp_event *)event : NULL;
}

static void cuda_event_destroy(dp_device *device, dp_event *event) {
    dp_cuda_note(device, cudaEventDestroy((cudaEvent_t)event), "destroying an event");
}

static void cuda_event_record(dp_device *device, dp_event *event, dp_stream stream) {
    dp_cuda_note(device, cudaEventRecord((cudaEvent_t)event, stream_of(device, stream)),
                 "recording an event");
}

static void cuda_stream_wait(dp_device *device, dp_stream stream, dp_event *event) {
    dp_cuda_note(device, cudaStreamWaitEvent(stream_of(device, stream), (cudaEvent_t)event, 0),
                 "ordering two streams");
}

static bool cuda_event_done(dp_device *device, dp_event *event) {
    cudaError_t result = cudaEventQuery((cudaEvent_t)event);
    if (result != cudaErrorNotReady)
        return dp_cuda_note(device, result, "work on the GPU");
    cudaGetLastError(); /* "Not ready" may have been kept as the last error. */
    return false;
}

static double cuda_event_seconds(dp_device *device, dp_event *start, dp_event *end) {
    float milliseconds = 0;
    dp_cuda_note(device, cudaEventElapsedTime(&milliseconds, (cudaEvent_t)start, (cudaEvent_t)end),
                 "timing two events");
    return 1e-3 * milliseconds;
}

static void cuda_drain(dp_device *device) {
    dp_cuda_note(device, cudaDeviceSynchronize(), "work on the GPU");
}

/* The capture is thread-local, because NCCL's own threads go on calling CUDA meanwhile. */
static void cuda_begin_recording(dp_device *device) {
    dp_cuda_note(device,
                 cudaStreamBeginCapture(stream_of(device, DP_STREAM_COMPUTE),
                                        cudaStreamCaptureModeThreadLocal),
                 "capturing a graph");
}

static dp_recording *cuda_end_recording(dp_device *device) {
    cudaGraph_t graph = NULL;
    cudaGraphExec_t ready = NULL;
    dp_cuda_note(device, cudaStreamEndCapture(stream_of(device, DP_STREAM_COMPUTE), &graph),
                 "capturing a graph");
    if (device->status == DP_OK)
        dp_cuda_note(device, cudaGraphInstantiate(&ready, graph, 0), "preparing a graph");
    if (graph)
        cudaGraphDestroy(graph);
    cudaGetLastError(); /* Only the first failure is told, and the next launch is not to blame. */
    return device->status == DP_OK ? (dp_recording *)ready : NULL;
}

static void cuda_replay(dp_device *device, dp_recording *recording) {
    dp_cuda_note(device,
                 cudaGraphLaunch((cudaGraphExec_t)recording, stream_of(device, DP_STREAM_COMPUTE)),
                 "launching a graph");
}

static void cuda_recording_destroy(dp_device *device, dp_recording *recording) {
    dp_cuda_note(device, cudaGraphExecDestroy((cudaGraphExec_t)recording), "destroying a graph");
}

/* cuBLAS's workspace is allocated already, but counts as free, because a memory plan includes
 * it. */
static int64_t cuda_free_bytes(dp_device *device) {
    size_t free_bytes = 0, total_bytes = 0;
    dp_cuda_note(device, cudaMemGetInfo(&free_bytes, &total_bytes), "measuring GPU memory");
    return (int64_t)free_bytes + dp_matmul_workspace(&device->info.target);
}

static void cuda_begin_range(const char *name) {
    nvtxRangePushA(name);
}

static void cuda_end_range(void) {
    nvtxRangePop();
}

static const dp_device_api cuda_api = {
    .close = cuda_close,
    .alloc = cuda_alloc,
    .free = cuda_free,
    .copy = cuda_copy,
    .zero = cuda_zero,
    .event_create = cuda_event_create,
    .event_destroy = cuda_event_destroy,
    .event_record = cuda_event_record,
    .stream_wait = cuda_stream_wait,
    .event_done = cuda_event_done,
    .event_seconds = cuda_event_seconds,
    .drain = cuda_drain,
    .begin_recording = cuda_begin_recording,
    .end_recording = cuda_end_recording,
    .replay = cuda_replay,
    .recording_destroy = cuda_recording_destroy,
    .free_bytes = cuda_free_bytes,
    .reject_algorithms = dp_cuda_reject_algorithms,
    .begin_range = cuda_begin_range,
    .end_range = cuda_end_range,
};

static dp_status explain_old_driver(dp_error *err) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (driver == 0)
        return dp_fail(err, DP_BAD_INPUT,
                       "NVIDIA's driver library, libcuda.so.1, is not installed");
    return dp_fail(
        err, DP_BAD_INPUT,
        "the NVIDIA driver is too old: it supports CUDA %d.%d and dptrain was built with "
        "CUDA %d.%d; update the driver or build with an older toolkit. NVIDIA's image can make up "
        "for it in its entry point, which Kubernetes skips if a container has `command:` instead "
        "of `args:`",
        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
}

dp_status dp_cuda_count(int *gpus, dp_error *err) {
    cudaError_t result = cudaGetDeviceCount(gpus);
    if (result == cudaErrorInsufficientDriver || result == cudaErrorStubLibrary)
        return explain_old_driver(err);
    if (result == cudaErrorNoDevice || (result == cudaSuccess && *gpus == 0))
        return dp_fail(err, DP_BAD_INPUT, "the driver shows no GPU%s",
                       dp_cuda_advice(cudaErrorNoDevice));
    return dp_cuda_status(result, "counting the GPUs", err);
}

/* Any call that needs a context would otherwise create one on GPU 0, in every rank. */
static dp_status choose_gpu(int place, int *ordinal, dp_error *err) {
    int count = 0;
    DP_TRY(dp_cuda_count(&count, err));
    *ordinal = place % count;
    return dp_cuda_status(cudaSetDevice(*ordinal), "choosing the GPU", err);
}

static dp_status describe(dp_cuda_device *cuda, int ordinal, dp_error *err) {
    struct cudaDeviceProp gpu;
    size_t free_bytes = 0, total_bytes = 0;
    DP_TRY(dp_cuda_status(cudaGetDeviceProperties(&gpu, ordinal), "describing the GPU", err));
    DP_TRY(dp_cuda_status(cudaMemGetInfo(&free_bytes, &total_bytes), "measuring GPU memory", err));
    int capability = 10 * gpu.major + gpu.minor;
    dp_device_info *info = &cuda->base.info;
    *info = dp_gpu_info(capability, (int64_t)total_bytes, (int64_t)free_bytes);
    info->ordinal = ordinal;
    snprintf(info->name, sizeof info->name, "%.100s, sm_%d", gpu.name, capability);
    for (size_t i = 0; i < sizeof gpu.uuid.bytes; i++)
        snprintf(info->id + 2 * i, 3, "%02x", (unsigned char)gpu.uuid.bytes[i]);
    return DP_OK;
}

static dp_status ask(enum cudaDeviceAttr attribute, int ordinal, int *out, dp_error *err) {
    return dp_cuda_status(cudaDeviceGetAttribute(out, attribute, ordinal), "describing the GPU",
                          err);
}

static dp_status find_limits(dp_cuda_device *cuda, int ordinal, dp_error *err) {
    int threads = 0;
    DP_TRY(ask(cudaDevAttrMultiProcessorCount, ordinal, &cuda->multiprocessors, err));
    DP_TRY(ask(cudaDevAttrMaxThreadsPerMultiProcessor, ordinal, &threads, err));
    cuda->resident_threads = cuda->multiprocessors * threads;
    return ask(cudaDevAttrMaxSharedMemoryPerBlockOptin, ordinal, &cuda->most_shared_bytes, err);
}

/* Reductions go first, or they would queue behind backward's blocks and overlap nothing. */
static dp_status create_streams(dp_cuda_device *cuda, dp_error *err) {
    int lowest = 0, highest = 0;
    DP_TRY(
        dp_cuda_status(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "making streams", err));
    for (int stream = 0; stream < DP_STREAM_COUNT; stream++) {
        int priority = stream == DP_STREAM_COMM ? highest : lowest;
        DP_TRY(dp_cuda_status(
            cudaStreamCreateWithPriority(&cuda->streams[stream], cudaStreamNonBlocking, priority),
            "making streams", err));
    }
    return DP_OK;
}

#define INSTALL(name, type) dp_cuda_##name,

static dp_status start(dp_cuda_device *cuda, int ordinal, dp_error *err) {
    dp_device *device = &cuda->base;
    device->api = &cuda_api;
    device->kernels = (dp_kernels){DP_KERNELS(INSTALL)};
    DP_TRY(describe(cuda, ordinal, err));
    DP_TRY(find_limits(cuda, ordinal, err));
    DP_TRY(create_streams(cuda, err));
    dp_cuda_launch_empty(device);
    DP_TRY(dp_device_drain(device, err));
    return dp_cublas_create(device, &cuda->cublas, err);
}

dp_status dp_cuda_open(int place, dp_device **out, dp_error *err) {
    int ordinal = 0;
    DP_TRY(choose_gpu(place, &ordinal, err));
    dp_cuda_device *cuda = DP_NEW(dp_cuda_device);
    dp_status status = start(cuda, ordinal, err);
    if (status != DP_OK) {
        dp_error_prefix(err, "GPU %d", ordinal);
        cuda_close(&cuda->base);
    }
    *out = status == DP_OK ? &cuda->base : NULL;
    return status;
}
