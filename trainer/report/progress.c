#include "trainer/report/progress.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/units.h"

static const double bar_interval = 0.2, shortest_interval = 5, longest_interval = 60;

void dp_progress_start(dp_progress *progress, int64_t last_step) {
    *progress = (dp_progress){last_step, dp_now()};
}

static void count(dp_progress_tally *tally, const dp_step_result *result,
                  const dp_step_speed *speed) {
    tally->steps++;
    tally->inputs += result->inputs;
    tally->loss_sum += result->loss;
    tally->seconds += result->seconds;
    tally->flops += speed->flops;
    tally->useful_seconds += speed->mfu * result->seconds;
}

typedef struct {
    dp_label step, last_step, rate, mfu, left;
    double loss;
} figures;

/* The time left goes by the clock, so that it includes validation, and does not jump about. */
static figures take_figures(const dp_progress *p, dp_progress_line *line, int64_t step,
                            double interval) {
    dp_progress_tally t = line->tally;
    double now = dp_now(), seconds = fmax(t.seconds, 1e-9);
    figures f = {dp_count_label(step), dp_count_label(p->last_step),
                 dp_count_label(llround((double)t.inputs / seconds)),
                 .left = dp_duration_label((double)(p->last_step - step) * (now - p->started_at) /
                                           (double)p->total.steps),
                 .loss = t.loss_sum / (double)t.steps};
    if (isfinite(t.useful_seconds))
        snprintf(f.mfu.text, sizeof f.mfu.text, "  MFU %.0f%%",
                 fmin(100 * t.useful_seconds / seconds, 999));
    *line = (dp_progress_line){.due = now + interval};
    return f;
}

/* Fields keep their widths, or the bar would twitch. */
static void show_bar(dp_progress *p, int64_t step, const char *unit) {
    figures f = take_figures(p, &p->bar, step, bar_interval);
    p->rate_width = (int)dp_max(p->rate_width, (int64_t)strlen(f.rate.text));
    dp_log_bar((double)step / (double)p->last_step, "%*s/%s  loss %.4f  %*s %s/s%s  %6s left",
               (int)strlen(f.last_step.text), f.step.text, f.last_step.text, f.loss, p->rate_width,
               f.rate.text, unit, f.mfu.text, f.left.text);
}

static void show_line(dp_progress *p, const dp_step_result *result, const char *unit) {
    double interval =
        fmin(fmax((dp_now() - p->started_at) / 10, shortest_interval), longest_interval);
    figures f = take_figures(p, &p->plain, result->step, interval);
    bool is_shown = !dp_log_is_terminal() || result->step == p->last_step;
    (is_shown ? dp_log_info : dp_log_detail)("step %s/%s  loss %.4f  lr %.2e  %s %s/s%s  %s left",
                                             f.step.text, f.last_step.text, f.loss, result->lr,
                                             f.rate.text, unit, f.mfu.text, f.left.text);
}

void dp_progress_step(dp_progress *p, const dp_step_result *result, const dp_step_speed *speed) {
    count(&p->bar.tally, result, speed);
    count(&p->plain.tally, result, speed);
    count(&p->total, result, speed);
    double now = dp_now();
    if (now >= p->plain.due || result->step == p->last_step)
        show_line(p, result, speed->unit);
    if (now >= p->bar.due && result->step < p->last_step && dp_log_is_terminal())
        show_bar(p, result->step, speed->unit);
}

void dp_progress_evaluation(const dp_step_result *result) {
    dp_text metrics = {0};
    for (int i = 0; i < dp_metric_count(result->objective); i++)
        dp_text_add(&metrics, ", %s %.5g", result->objective->metrics[i].name, result->metrics[i]);
    dp_log_info("step %s  validation loss %.4f%s over %s samples",
                dp_count_label(result->step).text, result->loss, metrics.data ? metrics.data : "",
                dp_count_label(result->samples).text);
    free(metrics.data);
}
