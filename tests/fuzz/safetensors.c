/* A safetensors file that is accepted is never read past its end. */
#include "trainer/pretrained/safetensors.h"

#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const dp_tensor_info tensors[] = {{"a", 2, 3}, {"b", 0, 4}, {"c", 0, 1}};
    dp_safetensors file = {0};
    dp_error err;
    dp_status status = dp_safetensors_open(&file, file_with(data, size), &err);
    REQUIRE(status != DP_FAULT);
    for (int i = 0; status == DP_OK && i < DP_COUNT(tensors); i++) {
        float numbers[6];
        int64_t count = dp_tensor_size(&tensors[i]);
        REQUIRE(dp_safetensors_read(&file, &tensors[i], "", 0, count, numbers, &err) != DP_FAULT);
    }
    dp_safetensors_close(&file);
    return 0;
}
