#include "trainer/profile/steps.h"

#include "common/units.h"

bool dp_step_is_finite(const dp_step_result *step) {
    return isfinite(step->loss) && isfinite(step->gradient_norm);
}

static bool is_overflow(const dp_step_result *step) {
    return isfinite(step->loss) && step->loss_scale != 1 && !step->scaler.diverged;
}

dp_status dp_steps_check_finite(const dp_step_result *steps, int64_t count, dp_error *err) {
    int64_t finite = 0, late_overflows = 0;
    for (const dp_step_result *step = steps; step < steps + count; step++) {
        if (dp_step_is_finite(step))
            finite++;
        else if (is_overflow(step))
            late_overflows += finite > 0;
        else
            return dp_fail(err, DP_DIVERGED,
                           "the %s of step %s is not finite, so the speed would mean nothing",
                           isfinite(step->loss) ? "gradient" : "loss",
                           dp_count_label(step - steps + 1).text);
    }
    if (finite > 0 && finite >= late_overflows)
        return DP_OK;
    return dp_fail(err, DP_DIVERGED,
                   "%s of %s steps overflowed and were skipped, so the speed would mean nothing; "
                   "lower train.loss_scale, or raise --steps",
                   dp_count_label(count - finite).text, dp_count_label(count).text);
}
