/* The optimizers that update each weight from its own gradient alone, by PyTorch's formulas. Both
 * back ends make their kernel from the rules here. */
#pragma once

#include "kernels/ops/cost.h"
#include "kernels/ops/typed.h"
#include "kernels/ops/verdict.h"

/* X(name, how many slots it keeps). A slot is one FP32 number for each weight. */
#define DP_UPDATE_RULES(X) X(adamw, 2) X(sgd, 1)

#define DP_NUMBER_RULE(name, slots) DP_RULE_##name,
typedef enum { DP_UPDATE_RULES(DP_NUMBER_RULE) } dp_update_rule;

enum { DP_MOST_SLOTS = 2 };

/* One step on a range of the flat buffers. */
typedef struct {
    dp_update_rule rule;
    int64_t count;
    float *weights;
    dp_typed half_weights; /* Optional: it also gets the new weights. */
    const float *gradients;
    float *slots[DP_MOST_SLOTS]; /* Those that the rule does not keep are NULL. */
    const uint8_t *decayed;      /* For each block, whether weight decay applies. */
    const dp_verdict *verdict;
    float lr, weight_decay, epsilon;
    float beta1, beta2;           /* SGD's momentum is beta1. */
    float beta1_rest, beta2_rest; /* 1 - beta, taken before rounding to FP32. */
} dp_update_args;

static inline dp_cost dp_cost_of_update(const dp_update_args *a) {
    int64_t floats = 3; /* The gradient is read, and the weight is read and written. */
    for (int slot = 0; slot < DP_MOST_SLOTS; slot++)
        floats += a->slots[slot] ? 2 : 0;
    return dp_streaming_cost(a->count, 0, floats * DP_FLOAT_BYTES + (a->half_weights.data ? 2 : 0));
}

/* What a rule is given for one weight, and changes. */
typedef struct {
    float weight;
    float slots[DP_MOST_SLOTS];
} dp_weight_state;

/* The gradient is clipped already, and `decay` is 0 for a tensor without weight decay. */
DP_INLINE dp_weight_state dp_adamw_rule(const dp_update_args *u, const dp_verdict *v,
                                        dp_weight_state s, float gradient, float decay) {
    float mean = s.slots[0] = u->beta1 * s.slots[0] + u->beta1_rest * gradient;
    float square = s.slots[1] = u->beta2 * s.slots[1] + u->beta2_rest * gradient * gradient;
    float denominator = sqrtf(square) * v->second_correction + u->epsilon;
    s.weight = s.weight * (1.0F - u->lr * decay) - v->step_size * (mean / denominator);
    return s;
}

DP_INLINE dp_weight_state dp_sgd_rule(const dp_update_args *u, const dp_verdict *v,
                                      dp_weight_state s, float gradient, float decay) {
    s.slots[0] = u->beta1 * s.slots[0] + (gradient + decay * s.weight);
    s.weight -= u->lr * s.slots[0];
    return s;
}
