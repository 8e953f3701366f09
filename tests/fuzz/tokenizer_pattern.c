/* A split pattern that is accepted never matches nothing, which would stall the encoder. */
#include <string.h>

#include "tests/fuzz/support.h"
#include "trainer/tokenizer/pattern.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char text[] = "It's 12  \xc3\xa9!\r\n";
    char *source = dp_copy_n((const char *)data, size);
    dp_pattern *pattern = NULL;
    dp_error err;
    if (dp_pattern_compile(source, &pattern, &err) == DP_OK) {
        dp_matcher *matcher = dp_matcher_new();
        dp_span all = {text, strlen(text)};
        for (size_t at = 0, start, end; at < all.length; at = end) {
            dp_pattern_find(pattern, matcher, all, at, &start, &end);
            REQUIRE(at <= start && start <= end && at < end && end <= all.length);
        }
        dp_matcher_free(matcher);
        dp_pattern_free(pattern);
    }
    free(source);
    return 0;
}
