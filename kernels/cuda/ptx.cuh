/* Inline PTX. The simulator has its own of each instruction, and scripts/check_kernels.py checks
 * that the two are the same. Code for GPUs before sm_80 never launches a kernel that has one in
 * DP_PTX. */
#pragma once

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define DP_PTX(...) __trap()
#else
#define DP_PTX(...) asm volatile(__VA_ARGS__)
#endif

/* c[16, 8] += a[16, 16] b[16, 8], over a warp. */
#define DP_DEFINE_MMA(T, type)                                                                     \
    static __device__ __forceinline__ void dp_mma(T, float(&c)[4], const uint32_t(&a)[4],          \
                                                  uint32_t b0, uint32_t b1) {                      \
        DP_PTX("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                              \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"              \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                    \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                    \
    }

DP_DEFINE_MMA(bf16, "bf16")
DP_DEFINE_MMA(f16, "f16")

/* Four 8 x 8 matrices from shared memory; lane 8j + r points at row r of matrix j. */
template <bool TRANSPOSED>
static __device__ __forceinline__ void dp_ldmatrix(uint32_t (&out)[4], const void *row) {
    [[maybe_unused]] uint32_t address = (uint32_t)__cvta_generic_to_shared(row);
    if (TRANSPOSED)
        DP_PTX("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(address)
               : "memory");
    else
        DP_PTX("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(address)
               : "memory");
}

/* Starts copying 16 bytes to shared memory, or else filling them with zeros. */
static __device__ __forceinline__ void dp_copy_async(void *to, const void *from, bool exists) {
    DP_PTX("cp.async.cg.shared.global [%0], [%1], 16, %2;"
           :
           : "r"((uint32_t)__cvta_generic_to_shared(to)), "l"(__cvta_generic_to_global(from)),
             "r"(exists ? 16 : 0)
           : "memory");
}

/* Waits for this thread's own copies. Other threads' copies show only after a barrier. */
static __device__ __forceinline__ void dp_await_copies() {
    DP_PTX("cp.async.wait_all;" : : : "memory");
}

/* Stores 16 bytes to device memory in one instruction. */
static __device__ __forceinline__ void dp_store_chunk(uint4 *to, uint4 chunk) {
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
                 :
                 : "l"(__cvta_generic_to_global(to)), "r"(chunk.x), "r"(chunk.y), "r"(chunk.z),
                   "r"(chunk.w)
                 : "memory");
}

/* Its error is two units in the last place, and it gives 0 below 2^-126. */
static __device__ __forceinline__ float dp_exp2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

/* Its error is one unit in the last place, and it gives 0 below 2^-126. */
static __device__ __forceinline__ float dp_reciprocal(float x) {
    float y;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}
