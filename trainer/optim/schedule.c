#include "trainer/optim/schedule.h"

#include <math.h>

/* Gives the share of the decay that is left, `to_go` steps before the end of one of `length` steps.
 * A cosine's own formula would round to 0 there. */
static double left_near_the_end(dp_schedule_kind kind, double to_go, int64_t length) {
    double share = length > 0 ? to_go / (double)length : 1;
    return kind == DP_SCHEDULE_COSINE ? pow(sin(M_PI / 2 * share), 2) : share;
}

double dp_schedule_rate(const dp_schedule *s, int64_t step) {
    int64_t warm = s->start + s->warmup_steps;
    if (step <= warm)
        return s->lr * (double)(step - s->start) / (double)s->warmup_steps;
    if (s->kind == DP_SCHEDULE_CONSTANT)
        return s->lr;
    if (step > s->steps)
        return s->min_lr;
    int64_t top = s->kind == DP_SCHEDULE_WSD ? dp_max(warm, s->steps - s->decay_steps) : warm;
    if (step <= top && step < s->steps)
        return s->lr;
    double progress = step == s->steps ? 1 : (double)(step - top) / (double)(s->steps - top);
    double left = s->kind == DP_SCHEDULE_COSINE ? 0.5 * (1 + cos(M_PI * progress)) : 1 - progress;
    double rate = s->min_lr + (s->lr - s->min_lr) * left;
    if (rate > 0)
        return rate;
    return s->lr * left_near_the_end(s->kind, fmax((double)(s->steps - step), 0.5), s->steps - top);
}

int64_t dp_schedule_last_useful_step(const dp_schedule *s) {
    bool ends_at_zero = s->kind != DP_SCHEDULE_CONSTANT && s->min_lr == 0 && s->lr > 0;
    return ends_at_zero ? dp_max(s->steps, s->start + s->warmup_steps) : INT64_MAX;
}
