// What kernels/cuda/launch.cuh needs when the host compiler builds the kernels.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

// The running fiber's coordinates.
extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace gpusim {

struct Geometry {
    dim3 grid, block;
    size_t shared_bytes;
};

// `closure` is copied, which freezes the arguments as a real launch does.
void launch(const char *name, const void *kernel, Geometry geometry, cudaStream_t stream,
            void (*run)(const void *closure), const void *closure, size_t closure_bytes);
// Under GPUSIM_TRAFFIC, records how many bytes of device memory that launch will move.
void record_traffic(const char *name, const void *kernel, Geometry geometry, cudaStream_t stream,
                    void (*run)(const void *closure), const void *closure, size_t closure_bytes);
char *dynamic_shared();
// The running block's array for the declaration that `site` stands for.
void *shared_array(const void *site, size_t bytes);
void block_barrier(int line);
uint64_t warp_exchange(unsigned mask, uint64_t value, unsigned source_lane);

void mma(bool is_bf16, float *c, const uint32_t *a, uint32_t b0, uint32_t b1);
void ldmatrix(bool transposed, uint32_t *out, const void *row);
void copy_async(void *to, const void *from, bool exists);
void await_copies();
float exp2(float x);
float reciprocal(float x);
void store_atomically(void *to, const void *from, size_t bytes);

} // namespace gpusim

#define DP_SHARED(type, name, count)                                                               \
    static char name##_site;                                                                       \
    auto *const name = static_cast<type *>(gpusim::shared_array(&name##_site, sizeof(type[count])))

#define DP_DYNAMIC_SHARED(name) char *const name = gpusim::dynamic_shared()

#undef __forceinline__
#define __forceinline__ inline // NOLINT(bugprone-reserved-identifier): CUDA's name.
#define __syncthreads() gpusim::block_barrier(__LINE__)
#undef __launch_bounds__
#define __launch_bounds__(...)

template <typename T>
static inline T __shfl_xor_sync(unsigned mask, T value, int distance) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = gpusim::warp_exchange(mask, bits, threadIdx.x % 32 ^ (unsigned)distance);
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline void dp_mma(__nv_bfloat16, float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                          uint32_t b1) {
    gpusim::mma(true, c, a, b0, b1);
}

static inline void dp_mma(__half, float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    gpusim::mma(false, c, a, b0, b1);
}

template <bool TRANSPOSED>
static inline void dp_ldmatrix(uint32_t (&out)[4], const void *row) {
    gpusim::ldmatrix(TRANSPOSED, out, row);
}

static inline void dp_store_chunk(uint4 *to, uint4 chunk) {
    *to = chunk;
}

#define dp_copy_async gpusim::copy_async
#define dp_await_copies gpusim::await_copies
#define dp_exp2 gpusim::exp2
#define dp_reciprocal gpusim::reciprocal

static inline int __clz(int x) {
    return x ? __builtin_clz((unsigned)x) : 32;
}

// No kernel may use the old value, which depends on the order of blocks.
template <typename T>
static inline void atomicExch(T *to, T value) {
    gpusim::store_atomically(to, &value, sizeof value);
}

template <typename... Parameters, typename... Arguments>
static void dp_enqueue(const char *name, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                       size_t shared_bytes, cudaStream_t stream, Arguments... arguments) {
    auto call = [=] { kernel(arguments...); };
    auto run = [](const void *closure) { (*static_cast<const decltype(call) *>(closure))(); };
    gpusim::record_traffic(name, (const void *)kernel, {grid, block, shared_bytes}, stream, run,
                           &call, sizeof call);
    gpusim::launch(name, (const void *)kernel, {grid, block, shared_bytes}, stream, run, &call,
                   sizeof call);
}
