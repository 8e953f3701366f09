#include "kernels/hardware/peak.h"

#include <ctype.h>

/* In TFLOP/s. The first match counts. Rates of 0 keep a weaker relative from matching a later row.
 */
static const struct {
    const char *name;
    double fp32, tf32, half;
} peaks[] = {
    {"Laptop"},
    {"MIG"},
    {"NVL"},
    {"Ti"},
    {"SUPER"},
    {"4090 D"},
    {"B200", 80, 1125, 2250},
    {"H200", 67, 495, 989},
    {"H100 PCIe", 51, 378, 756},
    {"H100", 67, 495, 989},
    {"A100", 19.5, 156, 312},
    {"A800", 19.5, 156, 312},
    {"A10", 31.2, 62.5, 125},
    {"L40S", 91.6, 183, 362},
    {"L4", 30.3, 60, 121},
    {"RTX 4090", 82.6, 82.6, 165.2},
    {"RTX 4080", 48.7, 48.7, 97.5},
    {"RTX 3090", 35.6, 35.6, 71},
    {"V100-PCIE", 14, 0, 112},
    {"V100", 15.7, 0, 125},
    {"T4", 8.1, 0, 65},
};

/* The word must stand on its own in the name, so that an A10G is no A10. */
static bool is_called(const char *name, const char *word) {
    const char *at = strstr(name, word);
    return at && (at == name || !isalnum((unsigned char)at[-1])) &&
           !isalnum((unsigned char)at[strlen(word)]);
}

double dp_peak_flops(const dp_device_info *device, dp_dtype dtype, bool tf32) {
    for (int i = 0; device->target.kind == DP_DEVICE_CUDA && i < DP_COUNT(peaks); i++) {
        if (is_called(device->name, peaks[i].name))
            return 1e12 * (dtype != DP_F32 ? peaks[i].half : tf32 ? peaks[i].tf32 : peaks[i].fp32);
    }
    return 0;
}
