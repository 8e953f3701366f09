/* A safetensors file that is accepted is never read past its end. */
#include "trainer/formats/safetensors.h"

#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const dp_named_tensor tensors[] = {{"a", {2, {2, 3}}}, {"b", {1, {4}}}, {"c", {1, {1}}}};
    dp_safetensors file = {0};
    dp_error err;
    dp_status status = dp_safetensors_open(&file, file_with(data, size), &err);
    REQUIRE(status != DP_FAULT);
    for (int i = 0; status == DP_OK && i < DP_COUNT(tensors); i++) {
        float numbers[6];
        int64_t count = dp_shape_size(tensors[i].shape);
        REQUIRE(dp_safetensors_read(&file, tensors[i].name, tensors[i].shape, 0, count, numbers,
                                    &err) != DP_FAULT);
    }
    dp_safetensors_close(&file);
    return 0;
}
