/* The optimizers' arithmetic for one element, shared by both back ends. */
#pragma once

#include "kernels/kernels.h"

/* Each returns the new weight. `decay` is 0 for tensors without weight decay. */
DP_INLINE float dp_adamw_element(const dp_update_args *u, const dp_verdict *v, float weight,
                                 float gradient, float decay, float *first, float *second) {
    *first = u->beta1 * *first + u->beta1_rest * gradient;
    *second = u->beta2 * *second + u->beta2_rest * gradient * gradient;
    float denominator = sqrtf(*second) * v->second_correction + u->epsilon;
    return weight * (1.0F - u->lr * decay) - v->step_size * (*first / denominator);
}

DP_INLINE float dp_sgd_element(const dp_update_args *u, float weight, float gradient, float decay,
                               float *momentum) {
    *momentum = u->beta1 * *momentum + (gradient + decay * weight);
    return weight - u->lr * *momentum;
}
