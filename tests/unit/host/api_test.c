/* What plugins that are already built rely on. These numbers may never change. */
#include "tests/unit/host/suites.h"
#include "trainer/graph/graph.h"

#define NAME(type, name, parameters, arguments) " " #name
#define VOID_NAME(name, parameters, arguments) " " #name

static void version_1_keeps_its_table(void) {
    CHECK_INT(offsetof(dp_graph, api), 0);
    CHECK_INT(offsetof(dp_api_table, dp_refuse), 0);
    CHECK(dp_starts_with(DP_API_FUNCTIONS(NAME, VOID_NAME) " ",
                         " dp_output_size dp_context dp_width dp_option_integer dp_option_number"
                         " dp_option_flag dp_option_text dp_option_sizes dp_features dp_embedding"
                         " dp_matrix dp_linear dp_linears dp_norm dp_add_norm dp_add dp_activate"
                         " dp_drop dp_attention dp_rotary dp_begin_block dp_loss dp_head_loss "));
}

static void version_1_keeps_its_types(void) {
    CHECK(sizeof(dp_value) == 4 && sizeof(dp_param) == 4 && sizeof(dp_projection) == 16);
    CHECK(sizeof(dp_heads) == 16 && sizeof(dp_rotation) == 40 && offsetof(dp_plugin, build) == 8);
    CHECK(sizeof(dp_linear_options) == 12 && offsetof(dp_linear_options, by_input) == 9);
    CHECK(sizeof(dp_norm_options) == 24 && offsetof(dp_norm_options, rms) == 16);
    CHECK(DP_ACTIVATION_GELU == 1 && DP_ACTIVATION_RELU == 3 && DP_ACTIVATION_SILU == 5);
}

HOST_SUITE("api", TEST(version_1_keeps_its_table), TEST(version_1_keeps_its_types));
