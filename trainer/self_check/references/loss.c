#include <stdlib.h>

#include "common/alloc.h"
#include "trainer/self_check/references/reference.h"

static const float loss_scale = 8;
static const double widest = 8; /* No logit's magnitude is larger. */

/* The first row's target is the first class, and the last row's is the last. The caller frees
 * them. */
static int32_t *seeded_targets(int64_t rows, int64_t classes) {
    int32_t *targets = DP_NEW_ARRAY(int32_t, rows);
    for (int64_t row = 1; row < rows; row++)
        targets[row] = (int32_t)(dp_random(3, (uint64_t)row) % (uint64_t)classes);
    targets[rows - 1] = (int32_t)classes - 1;
    return targets;
}

static const void *send_targets(dp_fixture *f, const int32_t *targets, int64_t rows) {
    return dp_fixture_bytes(f, "targets", DP_ROLE_INPUT, targets, rows * (int64_t)sizeof *targets)
        ->data;
}

static const float *send_loss_scale(dp_fixture *f) {
    return dp_fixture_bytes(f, "loss_scale", DP_ROLE_INPUT, &loss_scale, sizeof loss_scale)->data;
}

static double log_sum_exp(const dp_test_tensor *logits, int64_t start, int64_t count) {
    double total = 0;
    for (int64_t i = start; i < start + count; i++)
        total += exp(dp_given(logits, i));
    return log(total);
}

void dp_verify_cross_entropy(dp_fixture *f, dp_cross_entropy_args a) {
    if (!dp_fixture_begin(f, "cross_entropy %s %" PRId64 " x %" PRId64 "%s", dp_type_label(a.dtype),
                          a.rows, a.classes, dp_if(a.batch, ", with its gradient")))
        return;
    int32_t *targets = seeded_targets(a.rows, a.classes);
    if (a.rows > 2) /* One of the sampled rows does not count. */
        targets[dp_sample(a.rows, DP_SAMPLED_ROWS, 1)] = -1;
    dp_test_tensor *logits =
        dp_fixture_seed(f, "logits", a.batch ? DP_ROLE_UPDATED : DP_ROLE_INPUT, a.logits, a.dtype,
                        a.rows * a.stride, (dp_seeding){-widest, widest});
    dp_test_tensor *losses = dp_fixture_output(f, "losses", a.losses, DP_F32, a.rows);
    a.logits = logits->data, a.losses = losses->data;
    a.targets = send_targets(f, targets, a.rows);
    a.loss_scale = send_loss_scale(f);
    a.batch = a.batch ? dp_fixture_header(f) : NULL;
    bool ran = dp_run_cross_entropy(f, &a);
    DP_FOR_SAMPLES (row, ran ? a.rows : 0, DP_SAMPLED_ROWS) {
        int64_t start = row * a.stride, target = targets[row];
        double shift = log_sum_exp(logits, start, a.classes);
        double weight = target < 0 ? 0 : f->header.loss_weight * loss_scale;
        dp_expect(f, losses, row, target < 0 ? 0 : shift - dp_given(logits, start + target),
                  DP_SLACK * widest);
        for (int64_t i = 0; a.batch && i < a.stride; i++) {
            double share = i < a.classes ? exp(dp_given(logits, start + i) - shift) : 0;
            dp_expect(f, logits, start + i, weight * (share - (i == target)),
                      4 * DP_SLACK * weight * (share + (i == target)));
        }
    }
    free(targets);
}

typedef struct {
    const dp_row_loss_args *args;
    dp_test_tensor *scores, *values, *units, *losses, *metrics, *d_scores;
    double weight;
} row_losses;

static void expect_class(dp_fixture *f, const row_losses *r, int64_t row, int64_t target) {
    int64_t width = r->args->width, start = row * width, best = 0;
    double shift = log_sum_exp(r->scores, start, width), smoothing = r->args->smoothing, loss = 0;
    for (int64_t i = 0; i < width; i++) {
        double score = dp_given(r->scores, start + i);
        double wanted = (i == target ? 1 - smoothing : 0) + smoothing / (double)width;
        loss += wanted * (shift - score);
        best = score > dp_given(r->scores, start + best) ? i : best;
        dp_expect(f, r->d_scores, start + i, r->weight * (exp(score - shift) - wanted),
                  DP_SLACK * r->weight);
    }
    dp_expect(f, r->losses, row, loss, DP_SLACK * widest);
    dp_expect(f, r->metrics, row, best == target, 0);
}

static void expect_regression(dp_fixture *f, const row_losses *r, int64_t row) {
    double width = (double)r->args->width, loss = 0, metric = 0;
    for (int64_t i = 0, at = row * r->args->width; i < r->args->width; i++, at++) {
        double error = dp_given(r->scores, at) - dp_given(r->values, at);
        loss += error * error / width;
        metric += pow(error * dp_given(r->units, i), 2) / width;
        dp_expect(f, r->d_scores, at, 2 * r->weight * error / width, DP_SLACK * r->weight / width);
    }
    dp_expect(f, r->losses, row, loss, DP_SLACK * (1 + loss));
    dp_expect(f, r->metrics, row, metric, DP_SLACK * (1 + metric));
}

void dp_verify_row_loss(dp_fixture *f, dp_row_loss_args a) {
    if (!dp_fixture_begin(f, "row_loss %s %" PRId64 " x %" PRId64 " %s%s", dp_type_label(a.dtype),
                          a.rows, a.width, a.classes ? "classes" : "targets",
                          dp_if(a.d_scores, ", with its gradient")))
        return;
    int64_t count = a.rows * a.width;
    int32_t *targets = seeded_targets(a.rows, a.width);
    row_losses r = {&a, .weight = f->header.loss_weight * loss_scale};
    r.scores = dp_fixture_input(f, "scores", a.scores, a.dtype, count, widest);
    r.values = dp_fixture_input(f, "values", a.classes ? NULL : a.values, DP_F32, count, 1);
    r.units = dp_fixture_input(f, "units", a.classes ? NULL : a.units, DP_F32, a.width, 2);
    r.losses = dp_fixture_output(f, "losses", a.losses, DP_F32, a.rows);
    r.metrics = dp_fixture_output(f, "metrics", a.metrics, DP_F32, a.rows);
    r.d_scores = dp_fixture_output(f, "d_scores", a.d_scores, a.dtype, count);
    a.scores = r.scores->data, a.values = r.values->data, a.units = r.units->data;
    a.losses = r.losses->data, a.metrics = r.metrics->data, a.d_scores = r.d_scores->data;
    a.classes = a.classes ? send_targets(f, targets, a.rows) : NULL;
    a.loss_scale = send_loss_scale(f);
    a.batch = dp_fixture_header(f);
    bool ran = dp_run_row_loss(f, &a);
    DP_FOR_SAMPLES (row, ran ? a.rows : 0, 8 * (int64_t)DP_SAMPLED_ROWS) {
        if (a.classes)
            expect_class(f, &r, row, targets[row]);
        else
            expect_regression(f, &r, row);
    }
    free(targets);
}

void dp_verify_sum(dp_fixture *f, dp_sum_args a) {
    if (!dp_fixture_begin(f, "sum %" PRId64 "%s", a.count, dp_if(a.on_grid, ", on a grid")))
        return;
    const dp_seeding positive = {1, 4};
    const dp_test_tensor *values =
        dp_fixture_seed(f, "values", DP_ROLE_INPUT, a.values, DP_F32, a.count, positive);
    dp_test_tensor *total =
        dp_fixture_seed(f, "total", DP_ROLE_UPDATED, a.total, DP_F64, 1, positive);
    a.values = values->data, a.total = total->data;
    if (!dp_run_sum(f, &a))
        return;
    double wanted = dp_given(total, 0);
    for (int64_t i = 0; i < a.count; i++)
        wanted += dp_given(values, i);
    dp_expect(f, total, 0, wanted, 0x1p-20);
}
