#include "launcher/commands/tune/significance.h"

#include <math.h>

/* A smaller gain is not worth a setting that a later NCCL would choose better by itself. */
static const double least_gain = 0.01;

/* The 97.5th percentile of Student's t. */
static double critical_t(int freedom) {
    static const double exact[] = {12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306};
    if (freedom <= DP_COUNT(exact))
        return exact[freedom - 1];
    return 1.96 + 2.372 / freedom + 3.1 / (freedom * freedom);
}

dp_tune_gain dp_tune_judge(const dp_timings *reference, const dp_timings *candidate, int rounds) {
    if (rounds < 2 || reference->failed || candidate->failed)
        return (dp_tune_gain){.noise = INFINITY};
    double mean = 0, squares = 0;
    for (int i = 0; i < rounds; i++)
        mean += log(candidate->seconds[i] / reference->seconds[i]) / rounds;
    for (int i = 0; i < rounds; i++)
        squares += pow(log(candidate->seconds[i] / reference->seconds[i]) - mean, 2);
    double margin = critical_t(rounds - 1) * sqrt(squares / (rounds - 1) / rounds);
    dp_tune_gain result = {.gain = 1 - exp(mean), .noise = exp(mean + margin) - exp(mean)};
    result.wins = result.gain > result.noise && result.gain >= least_gain;
    return result;
}

int dp_tune_pick(const dp_timings *contenders, int count, int rounds) {
    int best = 0;
    for (int i = 1; i < count; i++) {
        if (dp_tune_judge(&contenders[0], &contenders[i], rounds).wins &&
            dp_tune_judge(&contenders[best], &contenders[i], rounds).wins)
            best = i;
    }
    return best;
}
