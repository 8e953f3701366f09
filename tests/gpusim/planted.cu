// Small programs with planted defects, each of which the simulator must expose. The first argument
// names one. It prints "right" or "wrong", unless the simulator ends it first.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "kernels/cuda/pack.cuh"

enum { COUNT = 256, BYTES = COUNT * sizeof(float) };

static cudaStream_t first, second;
static float *on_host, *on_device;

static __global__ void reverse_kernel(float *values, bool with_barrier) {
    DP_SHARED(float, shared, COUNT);
    shared[threadIdx.x] = values[threadIdx.x];
    if (with_barrier)
        __syncthreads();
    values[threadIdx.x] = shared[COUNT - 1 - threadIdx.x];
}

static __global__ void poke_kernel(float *values, int index) {
    values[index] = 1;
}

static __global__ void poke_shared_kernel(float *values, int index) {
    DP_SHARED(float, shared, COUNT);
    values[0] = shared[index];
}

static __global__ void wide_kernel(float *values, int index) {
    store<float, WIDE>(values, 0, load<float, WIDE>(values, index));
}

static __global__ void half_warp_kernel(float *values, int lanes) {
    if (lane() < lanes)
        values[0] = warp_sum(1.0F);
}

// Each block stores two bytes, `step` of those after the block before.
static __global__ void neighbours_kernel(float *values, int step) {
    ((uint16_t *)values)[(size_t)blockIdx.x * step] = 1;
}

static __global__ void flag_kernel(float *values, int is_atomic) {
    if (is_atomic)
        atomicExch((int *)values, 1);
    else
        *(int *)values = 1;
}

static __global__ void pass_on_kernel(float *values, int step) {
    values[blockIdx.x] = values[(blockIdx.x + step) % gridDim.x];
}

static __global__ void peek_kernel(float *values, int index) {
    DP_SHARED(float, shared, 1);
    shared[0] = values[index];
}

static void upload(cudaStream_t stream) {
    for (int i = 0; i < COUNT; i++)
        on_host[i] = (float)i;
    cudaMemcpyAsync(on_device, on_host, BYTES, cudaMemcpyHostToDevice, stream);
}

static bool reverses(bool with_barrier) {
    dp_enqueue("reverse", reverse_kernel, 1, COUNT, 0, first, on_device, with_barrier);
    cudaMemcpyAsync(on_host, on_device, BYTES, cudaMemcpyDeviceToHost, first);
    cudaDeviceSynchronize();
    bool right = true;
    for (int i = 0; i < COUNT; i++)
        right &= on_host[i] == (float)(COUNT - 1 - i);
    return right;
}

// Several times, because a race is only sometimes lost.
static bool reverses_across_streams(bool with_wait) {
    cudaEvent_t copied;
    cudaEventCreateWithFlags(&copied, cudaEventDisableTiming);
    bool right = true;
    for (int round = 0; round < 16; round++) {
        upload(second);
        cudaEventRecord(copied, second);
        if (with_wait)
            cudaStreamWaitEvent(first, copied, 0);
        right &= reverses(true);
    }
    cudaEventDestroy(copied);
    return right;
}

static bool runs(void (*kernel)(float *, int), unsigned threads, float *values, int argument,
                 unsigned blocks = 1) {
    dp_enqueue("planted", kernel, blocks, threads, 0, first, values, argument);
    return cudaGetLastError() == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess;
}

static const struct {
    const char *name;
    bool (*run)();
} programs[] = {
    {"sound", [] { return upload(first), reverses(true) && reverses_across_streams(true); }},
    {"sound-accesses",
     [] {
         return runs(poke_kernel, 1, on_device, COUNT - 1) && runs(wide_kernel, 1, on_device, 4) &&
                runs(poke_shared_kernel, 1, on_device, COUNT - 1) &&
                runs(half_warp_kernel, WARP, on_device, WARP);
     }},
    {"sound-blocks",
     [] {
         return runs(neighbours_kernel, 1, on_device, 1, 4) &&
                runs(flag_kernel, 1, on_device, 1, 4) && runs(pass_on_kernel, 1, on_device, 0, 4) &&
                runs(flag_kernel, WARP, on_device, 0);
     }},
    {"two-writers", [] { return runs(flag_kernel, 1, on_device, 0, 2); }},
    {"two-writers-of-half", [] { return runs(neighbours_kernel, 1, on_device + 15, 0, 2); }},
    {"writer-and-reader", [] { return runs(pass_on_kernel, 1, on_device, 1, 2); }},
    {"static-array",
     [] {
         static float values[COUNT];
         return runs(poke_kernel, 1, values, 0);
     }},
    {"constant-array",
     [] {
         static const float values[COUNT] = {1};
         return runs(peek_kernel, 1, const_cast<float *>(values), 0);
     }},
    {"no-barrier", [] { return upload(first), reverses(false); }},
    {"no-wait", [] { return reverses_across_streams(false); }},
    {"early-refill", [] { return upload(first), memset(on_host, 0, BYTES), reverses(true); }},
    {"never-written", [] { return reverses(true), !isnan(on_host[0]); }},
    {"large-block", [] { return runs(poke_kernel, 1025, on_device, 0); }},
    {"overrun", [] { return runs(poke_kernel, 1, on_device, COUNT); }},
    {"shared-overrun", [] { return runs(poke_shared_kernel, 1, on_device, COUNT); }},
    {"misaligned", [] { return runs(wide_kernel, 1, on_device, 2); }},
    {"half-warp", [] { return runs(half_warp_kernel, WARP, on_device, WARP / 2); }},
    {"pageable-kernel",
     [] {
         float value;
         return runs(poke_kernel, 1, &value, 0);
     }},
    {"pageable-copy",
     [] {
         float value = 0;
         return cudaMemcpyAsync(on_device, &value, 4, cudaMemcpyHostToDevice, first) == 0;
     }},
    {"host-touch", [] { return *(volatile float *)on_device == 0; }},
    {"early-free", [] { return upload(first), cudaFree(on_device), cudaDeviceSynchronize() == 0; }},
    {"legacy-stream", [] { return cudaMemsetAsync(on_device, 0, BYTES, nullptr) == 0; }},
};

int main(int argc, char **argv) {
    const char *wanted = argc > 1 ? argv[1] : "";
    if (strcmp(wanted, "no-set-device") != 0)
        cudaSetDevice(0);
    cudaStreamCreateWithPriority(&first, cudaStreamNonBlocking, 0);
    cudaStreamCreateWithPriority(&second, cudaStreamNonBlocking, 0);
    cudaHostAlloc((void **)&on_host, BYTES, 0);
    cudaMalloc((void **)&on_device, BYTES);
    for (const auto &program : programs) {
        if (strcmp(wanted, program.name) == 0)
            return puts(program.run() ? "right" : "wrong") < 0;
    }
    return 2;
}
