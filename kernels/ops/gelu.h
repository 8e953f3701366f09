/* gelu(x) = x sigmoid(x (A + B x^2)) is its tanh form, since (1 + tanh u) / 2 = sigmoid(2u). */
#pragma once

#define DP_GELU_A 1.5957691216F
#define DP_GELU_B (DP_GELU_A * 0.044715F)
/* Its derivative, given that sigmoid. A macro, so that it serves a float and a vector alike. */
#define DP_GELU_SLOPE(x, gate)                                                                     \
    ((gate) + (x) * (gate) * (1.0F - (gate)) * (DP_GELU_A + 3 * DP_GELU_B * (x) * (x)))
