/* A residual MLP for tables and images, as a dptrain plugin. */
#include <dptrain.h>
#include <stdio.h>

typedef struct {
    char text[32];
} scope;

static scope in_block(int block, const char *layer) {
    scope name;
    snprintf(name.text, sizeof name.text, "blocks.%d.%s", block, layer);
    return name;
}

/* x + down(dropout(relu(up(norm(x))))) */
static dp_value residual_block(dp_graph *g, int block, dp_value x, double dropout) {
    int64_t width = dp_width(g, x);
    dp_begin_block(g);
    dp_value y = dp_norm(g, in_block(block, "norm").text, x, (dp_norm_options){0});
    y = dp_linear(g, in_block(block, "up").text, y, 2 * width,
                  (dp_linear_options){.activation = DP_ACTIVATION_RELU});
    y = dp_drop(g, y, dropout);
    y = dp_linear(g, in_block(block, "down").text, y, width, (dp_linear_options){0});
    return dp_add(g, x, y);
}

static void build(dp_graph *g) {
    int64_t width = dp_option_integer(g, "width", 128, 1, 65536);
    int64_t blocks = dp_option_integer(g, "blocks", 2, 0, 100);
    double dropout = dp_option_number(g, "dropout", 0, 0, 0.9);

    dp_value x = dp_linear(g, "stem", dp_features(g), width, (dp_linear_options){0});
    for (int block = 0; block < blocks; block++)
        x = residual_block(g, block, x, dropout);
    x = dp_norm(g, "norm", x, (dp_norm_options){0});
    dp_loss(g, dp_linear(g, "head", x, dp_output_size(g), (dp_linear_options){0}));
}

DP_PLUGIN(build)
