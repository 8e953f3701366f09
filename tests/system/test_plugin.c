/* Networks for the tests, chosen by the option `kind`. */
#include <dptrain.h>
#include <stdlib.h>
#include <string.h>

static dp_value linear(dp_graph *g, const char *scope, dp_value x, int64_t width,
                       dp_activation activation) {
    return dp_linear(g, scope, x, width, (dp_linear_options){.activation = activation});
}

/* Values with several readers, within blocks and across them, in both types.
 * tests/parity/test_networks.py has its twin. */
static void tangle(dp_graph *g) {
    dp_value features = dp_features(g);
    dp_begin_block(g);
    dp_value a = linear(g, "a", features, 9, DP_ACTIVATION_TANH);
    dp_value twice = dp_add(g, a, a);
    dp_value b =
        dp_linear(g, "b", twice, 9, (dp_linear_options){0, DP_ACTIVATION_GELU, .no_bias = true});
    dp_begin_block(g);
    dp_value stream = dp_activate(g, dp_add(g, b, a), DP_ACTIVATION_SILU);
    dp_value normed = dp_add_norm(g, "norm", &stream, twice, (dp_norm_options){.rms = true});
    dp_value gated = linear(g, "c", normed, 18, DP_ACTIVATION_SWIGLU);
    dp_begin_block(g);
    dp_value sum =
        dp_add(g, dp_add(g, gated, stream), linear(g, "skip", features, 9, DP_ACTIVATION_RELU));
    sum = dp_drop(g, dp_add(g, sum, a), dp_option_number(g, "dropout", 0, 0, 0.9));
    dp_loss(g, linear(g, "head", sum, dp_output_size(g), DP_ACTIVATION_NONE));
}

static void language_model(dp_graph *g) {
    dp_param tokens = dp_matrix(g, "tokens", "weight", dp_output_size(g), 16, 0.1F);
    dp_value x =
        dp_embedding(g, tokens, dp_matrix(g, "places", "weight", dp_context(g), 16, 0.1F), 0);
    dp_value qkv = linear(g, "qkv", x, 48, DP_ACTIVATION_NONE);
    dp_head_loss(g, dp_add(g, x, dp_attention(g, qkv, (dp_heads){2, 2}, 0)), tokens);
}

static void stack(dp_graph *g) {
    const char *const scopes[] = {"one", "two", "three"};
    int64_t sizes[3];
    int count = dp_option_sizes(g, "stack.sizes", sizes, 3);
    /* Stands for a node that has another build. */
    dp_activation activation = getenv("STALE_PLUGIN") ? DP_ACTIVATION_TANH : DP_ACTIVATION_RELU;
    dp_value x = dp_features(g);
    for (int i = 0; i < count && i < 3; i++)
        x = linear(g, scopes[i], x, sizes[i], activation);
    if (dp_option_flag(g, "head", true))
        x = linear(g, "head", x, dp_output_size(g), DP_ACTIVATION_NONE);
    dp_loss(g, x);
}

static void build(dp_graph *g) {
    const char *kind = dp_option_text(g, "kind", "stack");
    if (strcmp(kind, "tangle") == 0)
        tangle(g);
    else if (strcmp(kind, "language") == 0)
        language_model(g);
    else if (strcmp(kind, "stack") == 0)
        stack(g);
    else
        dp_refuse(g, "there is no kind %s", kind);
}

DP_PLUGIN(build)
