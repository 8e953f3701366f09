#include "trainer/report/progress.h"

#include <stdio.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/units.h"

void dp_progress_start(dp_progress *progress, int64_t last_step) {
    *progress = (dp_progress){.last_step = last_step, .interval = dp_log_is_terminal() ? 0.2 : 5};
}

static void count(dp_progress_tally *tally, const dp_step_result *result) {
    tally->steps++;
    tally->samples += result->samples;
    tally->inputs += result->inputs;
    tally->loss_sum += result->loss;
    tally->seconds += result->seconds;
}

void dp_progress_step(dp_progress *progress, const dp_step_result *result) {
    count(&progress->recent, result);
    count(&progress->total, result);
    double now = dp_now();
    int64_t steps_left = progress->last_step - result->step;
    if (progress->total.steps > 1 && steps_left > 0 &&
        now - progress->shown_at < progress->interval)
        return;
    dp_progress_tally recent = progress->recent;
    double seconds = fmax(recent.seconds, 1e-9);
    dp_log_status("step %s/%s  loss %.4f  lr %.2e  %s %s/s  %s left",
                  dp_count_label(result->step).text, dp_count_label(progress->last_step).text,
                  recent.loss_sum / (double)recent.steps, result->lr,
                  dp_count_label(llround((double)recent.inputs / seconds)).text,
                  result->score_name ? "samples" : "tokens",
                  dp_duration_label((double)steps_left * seconds / (double)recent.steps).text);
    progress->recent = (dp_progress_tally){0};
    progress->shown_at = now;
}

void dp_progress_evaluation(const dp_step_result *result) {
    char score[48] = "";
    if (result->score_name)
        snprintf(score, sizeof score, ", %s %.5g", result->score_name, result->score);
    dp_log_info("step %s  validation loss %.4f%s over %s samples",
                dp_count_label(result->step).text, result->loss, score,
                dp_count_label(result->samples).text);
}
