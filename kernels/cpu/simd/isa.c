#include "kernels/cpu/simd/simd.h"

#define QUOTE_(name) #name
#define QUOTE(name) QUOTE_(name)

static void install(dp_kernels *kernels) {
    DP_PER_ISA(dp_cpu_install_attention)(kernels);
    DP_PER_ISA(dp_cpu_install_cached_attention)(kernels);
    DP_PER_ISA(dp_cpu_install_elementwise)(kernels);
    DP_PER_ISA(dp_cpu_install_embedding)(kernels);
    DP_PER_ISA(dp_cpu_install_exact)(kernels);
    DP_PER_ISA(dp_cpu_install_loss)(kernels);
    DP_PER_ISA(dp_cpu_install_norm)(kernels);
    DP_PER_ISA(dp_cpu_install_optimizer)(kernels);
    DP_PER_ISA(dp_cpu_install_pointwise)(kernels);
    DP_PER_ISA(dp_cpu_install_rotary)(kernels);
    DP_PER_ISA(dp_cpu_install_swiglu)(kernels);
}

static void convert_matrix(void *to, dp_dtype to_type, int64_t to_stride, const void *from,
                           dp_dtype from_type, int64_t from_stride, int64_t rows, int64_t columns) {
#pragma omp parallel for
    for (int64_t row = 0; row < rows; row++) {
        DP_EACH_VEC(i, n, columns, {
            vec value = load_as(from, from_type, row * from_stride + i, n);
            store_as(to, to_type, row * to_stride + i, value, n);
        });
    }
}

const dp_cpu_isa DP_PER_ISA(dp_cpu_isa) = {QUOTE(DP_ISA), install, convert_matrix,
                                           DP_PER_ISA(dp_cpu_weight_gradient)};
