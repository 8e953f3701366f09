#include <stdio.h>

#include "kernels/hardware/peak.h"
#include "tests/unit/host/suites.h"

static double tflops(const char *name, dp_dtype dtype, bool tf32) {
    dp_device_info gpu = {.target.kind = DP_DEVICE_CUDA};
    snprintf(gpu.name, sizeof gpu.name, "NVIDIA %s, sm_80", name);
    return dp_peak_flops(&gpu, dtype, tf32) / 1e12;
}

static void a_gpu_is_not_taken_for_its_relatives(void) {
    CHECK_NEAR(tflops("H100 80GB HBM3", DP_BF16, false), 989, 0);
    CHECK_NEAR(tflops("H100 PCIe", DP_F16, false), 756, 0);
    CHECK_NEAR(tflops("A100-SXM4-80GB", DP_F32, true), 156, 0);
    CHECK_NEAR(tflops("A10", DP_BF16, false), 125, 0);
    CHECK_NEAR(tflops("L40S", DP_BF16, false), 362, 0);
    CHECK_NEAR(tflops("L4", DP_F32, true), 60, 0);
    const char *unknown[] = {"A10G", "L40", "GeForce RTX 4090 Laptop GPU",
                             "A100-SXM4-40GB MIG 1g.5gb"};
    for (int i = 0; i < DP_COUNT(unknown); i++)
        CHECK_NEAR(tflops(unknown[i], DP_BF16, false), 0, 0);
}

HOST_SUITE("peak", TEST(a_gpu_is_not_taken_for_its_relatives));
