#include "tests/unit/ops/slope.h"
#include "tests/unit/ops/suites.h"

enum { ROWS = 11 };
static const float loss_weight = 0.125F, loss_scale = 4;

typedef struct {
    int64_t width;
    float smoothing;
    tensor scores, values, units;
    int32_t *classes; /* On the host; NULL for regression. */
} problem;

typedef struct {
    tensor losses, metrics, d_scores;
} outcome;

static problem draw_problem(dp_dtype dtype, int width, bool classifies, float smoothing) {
    begin_case("%s, width %d, classes %d, smoothing %g", dtype_name(dtype), width, classifies,
               smoothing);
    int64_t count = (int64_t)ROWS * width;
    problem p = {width,
                 smoothing,
                 normal_tensor(dtype, count, 0, 2),
                 normal_tensor(DP_F32, count, 0, 1),
                 normal_tensor(DP_F32, width, 2, 1),
                 classifies ? HOST_ARRAY(int32_t, ROWS) : NULL};
    for (int row = 0; classifies && row < ROWS; row++)
        p.classes[row] = (int32_t)(draw_bits() % (uint64_t)width);
    return p;
}

static outcome run(const problem *p, bool trains) {
    outcome o = {poisoned(DP_F32, ROWS), poisoned(DP_F32, ROWS),
                 poisoned(p->scores.dtype, p->scores.count)};
    dp_batch_header header = {.loss_weight = loss_weight};
    dp_row_loss_args args = {p->scores.dtype,
                             ROWS,
                             p->width,
                             p->scores.data,
                             p->classes ? copy_on_device(p->classes, ROWS * sizeof *p->classes)
                                        : NULL,
                             p->values.data,
                             p->units.data,
                             p->smoothing,
                             o.losses.data,
                             o.metrics.data,
                             trains ? o.d_scores.data : NULL,
                             copy_on_device(&header, sizeof header),
                             copy_on_device(&loss_scale, sizeof loss_scale)};
    device->kernels.row_loss(device, &args);
    return o;
}

static real classify(const problem *p, int64_t row, real *metric, real *gradient) {
    const real *x = exact_values(p->scores) + row * p->width;
    real total = log_sum_exp_of(x, p->width),
         spread = over(exact(p->smoothing), exact((double)p->width));
    series loss = {0};
    int64_t best = 0;
    for (int64_t i = 0; i < p->width; i++) {
        real wanted =
            plus(i == p->classes[row] ? minus(exact(1), exact(p->smoothing)) : exact(0), spread);
        add_term(&loss, times(wanted, minus(total, x[i])));
        gradient[i] =
            times(minus(exponential(minus(x[i], total)), wanted), exact(loss_weight * loss_scale));
        best = x[i].value > x[best].value ? i : best;
    }
    *metric = exact(best == p->classes[row]);
    return total_of(loss);
}

static real regress(const problem *p, int64_t row, real *metric, real *gradient) {
    series squares = {0}, in_units = {0};
    for (int64_t i = 0; i < p->width; i++) {
        real error =
            minus(element(p->scores, row * p->width + i), element(p->values, row * p->width + i));
        real scaled = times(error, element(p->units, i));
        add_term(&squares, times(error, error));
        add_term(&in_units, times(scaled, scaled));
        gradient[i] =
            times(error, over(exact(2 * loss_weight * loss_scale), exact((double)p->width)));
    }
    *metric = mean_of(in_units);
    return mean_of(squares);
}

static void check_against_reference(problem p) {
    real losses[ROWS], metrics[ROWS], *gradient = HOST_ARRAY(real, p.scores.count);
    for (int row = 0; row < ROWS; row++)
        losses[row] =
            (p.classes ? classify : regress)(&p, row, &metrics[row], gradient + row * p.width);
    outcome trained = run(&p, true), evaluated = run(&p, false);
    EXPECT(trained.losses, losses);
    EXPECT(trained.metrics, metrics);
    EXPECT(trained.d_scores, gradient);
    EXPECT(evaluated.losses, losses);
    EXPECT(evaluated.metrics, metrics);
}

static void both_losses_match_the_reference(void) {
    const int widths[] = {1, 2, 10, 67};
    FOR_EACH_DTYPE(dtype) {
        for (int i = 0; i < DP_COUNT(widths); i++) {
            check_against_reference(draw_problem(dtype, widths[i], true, i % 2 ? 0.1F : 0));
            check_against_reference(draw_problem(dtype, widths[i], false, 0));
        }
    }
}

static void the_first_of_equal_scores_is_the_answer_and_nan_is_none(void) {
    problem p = draw_problem(DP_F32, 40, true, 0);
    for (int64_t row = 0; row < 3; row++) {
        set_element(p.scores, row * p.width + 3, 50);
        set_element(p.scores, row * p.width + 38, row == 2 ? NAN : 50);
        p.classes[row] = row == 1 ? 38 : 3;
    }
    outcome o = run(&p, false);
    const double *metrics = download(o.metrics);
    CHECK(metrics[0] == 1 && metrics[1] == 0 && metrics[2] == 0 && isnan(download(o.losses)[2]));
}

static real evaluate(const void *context) {
    return weighted_sum(run(context, false).losses,
                        normal_tensor(DP_F32, ROWS, loss_weight * loss_scale, 0));
}

static void gradients_match_finite_differences(void) {
    for (int classifies = 0; classifies < 2; classifies++) {
        problem p = draw_problem(DP_F32, 7, classifies, 0.2F);
        objective f = {evaluate, &p};
        EXPECT_SLOPE(f, p.scores, run(&p, true).d_scores, DP_F32);
    }
}

const test_suite row_loss_suite =
    SUITE("row_loss", TEST(both_losses_match_the_reference),
          TEST(the_first_of_equal_scores_is_the_answer_and_nan_is_none),
          TEST(gradients_match_finite_differences));
