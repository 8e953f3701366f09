/* How a plugin's calls reach the program: every graph begins with a pointer to this table. So a
 * plugin has no undefined symbols, and needs no library when it runs. */
#pragma once

#include "trainer/api/dptrain.h"

/* Built plugins depend on the order: only append, and raise DP_API_VERSION.
 * RETURNS(type, name, parameters, arguments) and VOID(name, parameters, arguments). */
#define DP_API_FUNCTIONS(RETURNS, VOID)                                                            \
    RETURNS(int64_t, dp_output_size, (dp_graph * g), (g))                                          \
    RETURNS(int64_t, dp_context, (dp_graph * g), (g))                                              \
    RETURNS(int64_t, dp_width, (dp_graph * g, dp_value v), (g, v))                                 \
    RETURNS(int64_t, dp_option_integer,                                                            \
            (dp_graph * g, const char *n, int64_t f, int64_t l, int64_t m), (g, n, f, l, m))       \
    RETURNS(double, dp_option_number, (dp_graph * g, const char *n, double f, double l, double m), \
            (g, n, f, l, m))                                                                       \
    RETURNS(bool, dp_option_flag, (dp_graph * g, const char *n, bool f), (g, n, f))                \
    RETURNS(const char *, dp_option_text, (dp_graph * g, const char *n, const char *f), (g, n, f)) \
    RETURNS(int, dp_option_sizes, (dp_graph * g, const char *n, int64_t *s, int c), (g, n, s, c))  \
    RETURNS(dp_value, dp_features, (dp_graph * g), (g))                                            \
    RETURNS(dp_value, dp_embedding, (dp_graph * g, dp_param t, dp_param p, double d),              \
            (g, t, p, d))                                                                          \
    RETURNS(dp_param, dp_matrix,                                                                   \
            (dp_graph * g, const char *s, const char *n, int64_t r, int64_t c, float d),           \
            (g, s, n, r, c, d))                                                                    \
    RETURNS(dp_value, dp_linear,                                                                   \
            (dp_graph * g, const char *s, dp_value x, int64_t w, dp_linear_options o),             \
            (g, s, x, w, o))                                                                       \
    RETURNS(dp_value, dp_linears,                                                                  \
            (dp_graph * g, const dp_projection *p, int c, dp_value x, dp_linear_options o),        \
            (g, p, c, x, o))                                                                       \
    RETURNS(dp_value, dp_norm, (dp_graph * g, const char *s, dp_value x, dp_norm_options o),       \
            (g, s, x, o))                                                                          \
    RETURNS(dp_value, dp_add_norm,                                                                 \
            (dp_graph * g, const char *s, dp_value *stream, dp_value b, dp_norm_options o),        \
            (g, s, stream, b, o))                                                                  \
    RETURNS(dp_value, dp_add, (dp_graph * g, dp_value a, dp_value b), (g, a, b))                   \
    RETURNS(dp_value, dp_activate, (dp_graph * g, dp_value x, dp_activation a), (g, x, a))         \
    RETURNS(dp_value, dp_drop, (dp_graph * g, dp_value x, double d), (g, x, d))                    \
    RETURNS(dp_value, dp_attention, (dp_graph * g, dp_value q, dp_heads h, double d),              \
            (g, q, h, d))                                                                          \
    RETURNS(dp_value, dp_rotary,                                                                   \
            (dp_graph * g, dp_value q, dp_heads h, dp_rotation r, const char *n, float e),         \
            (g, q, h, r, n, e))                                                                    \
    VOID(dp_begin_block, (dp_graph * g), (g))                                                      \
    VOID(dp_loss, (dp_graph * g, dp_value s), (g, s))                                              \
    VOID(dp_head_loss, (dp_graph * g, dp_value x, dp_param w), (g, x, w))

#define DP_API_MEMBER(type, name, parameters, arguments) __typeof__(name) *(name);
#define DP_API_VOID_MEMBER(name, parameters, arguments) __typeof__(name) *(name);

typedef struct {
    __typeof__(dp_refuse) *dp_refuse;
    DP_API_FUNCTIONS(DP_API_MEMBER, DP_API_VOID_MEMBER)
} dp_api_table;
