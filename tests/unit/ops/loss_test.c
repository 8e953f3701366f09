/* Cross-entropy, and the sum of its losses. */
#include "tests/unit/ops/slope.h"
#include "tests/unit/ops/suites.h"

static const float loss_weight = 1.0F / 7;

typedef struct {
    int rows, classes, stride;
    double mean, deviation;
} shape;

typedef struct {
    shape s;
    tensor logits; /* Dense, and never given to a kernel. */
    int32_t *targets;
} problem;

typedef struct {
    tensor losses, padded_logits;
} outcome;

static problem draw_problem(dp_dtype dtype, shape s) {
    begin_case("%s %dx%d, stride %d, around %g by %g", dtype_name(dtype), s.rows, s.classes,
               s.stride, s.mean, s.deviation);
    problem p = {s, normal_tensor(dtype, (int64_t)s.rows * s.classes, s.mean, s.deviation),
                 HOST_ARRAY(int32_t, s.rows)};
    for (int row = 2; row < s.rows; row++)
        p.targets[row] = (int32_t)(draw_bits() % (uint64_t)s.classes);
    p.targets[0] = s.classes - 1;
    return p;
}

/* The padding is NaN, and the targets and losses are one element off alignment. */
static outcome cross_entropy(const problem *p, bool with_gradient) {
    shape s = p->s;
    const int64_t target_size = sizeof(int32_t);
    outcome o = {slice(poisoned(DP_F32, s.rows + 1), 1, s.rows),
                 poisoned(p->logits.dtype, (int64_t)s.rows * s.stride)};
    const double *logits = download(p->logits);
    for (int64_t i = 0; i < p->logits.count; i++)
        o.padded_logits.values[i / s.classes * s.stride + i % s.classes] = logits[i];
    upload(o.padded_logits);
    int32_t *targets = (int32_t *)poisoned_block((s.rows + 1) * target_size) + 1;
    write_device(targets, p->targets, s.rows * target_size);
    const float loss_scale = 1024;
    dp_batch_header header = {.loss_weight = loss_weight / loss_scale};
    dp_cross_entropy_args args = {
        .dtype = p->logits.dtype,
        .rows = s.rows,
        .classes = s.classes,
        .logits = o.padded_logits.data,
        .stride = s.stride,
        .targets = targets,
        .batch = with_gradient ? copy_on_device(&header, sizeof header) : NULL,
        .loss_scale = copy_on_device(&loss_scale, sizeof loss_scale),
        .losses = o.losses.data,
    };
    device->kernels.cross_entropy(device, &args);
    return o;
}

static tensor row_of(const problem *p, outcome o, int64_t row) {
    return slice(o.padded_logits, row * p->s.stride, p->s.classes);
}

/* Returns the loss and leaves its gradient in `x`. Taking the maximum off first keeps a large
 * common offset out of the tolerance. */
static real reference_row(real *x, int classes, int32_t target) {
    double highest = -INFINITY;
    for (int i = 0; i < classes; i++)
        highest = fmax(highest, x[i].value);
    for (int i = 0; i < classes; i++)
        x[i] = minus(x[i], exact(highest));
    real log_sum = log_sum_exp_of(x, classes), loss = minus(log_sum, x[target]);
    for (int i = 0; i < classes; i++) {
        real weighted = times(exponential(minus(x[i], log_sum)), exact(loss_weight));
        x[i] = minus(weighted, exact(i == target ? loss_weight : 0));
    }
    return loss;
}

static void check_against_reference(dp_dtype dtype, shape s) {
    problem p = draw_problem(dtype, s);
    outcome evaluated = cross_entropy(&p, false), trained = cross_entropy(&p, true);
    real *losses = HOST_ARRAY(real, s.rows);
    for (int64_t row = 0; row < s.rows; row++) {
        real *gradient = exact_values(slice(p.logits, row * s.classes, s.classes));
        losses[row] = reference_row(gradient, s.classes, p.targets[row]);
        EXPECT(row_of(&p, trained, row), gradient);
        EXPECT_UNCHANGED(row_of(&p, evaluated, row));
        if (s.stride > s.classes)
            EXPECT(slice(trained.padded_logits, row * s.stride + s.classes, s.stride - s.classes),
                   HOST_ARRAY(real, s.stride));
    }
    EXPECT(evaluated.losses, losses);
    EXPECT(trained.losses, losses);
}

static void cross_entropy_matches_the_reference(void) {
    /* 4111 classes pass both the CPU's run of terms and what a GPU block covers at once. */
    const shape shapes[] = {{1, 1, 8, 0, 1},       {5, 7, 8, 0, 2},       {3, 16, 16, 0, 2},
                            {7, 257, 320, 0, 2},   {3, 4111, 4112, 0, 2}, {3, 37, 40, 1000, 8},
                            {3, 37, 64, -1000, 8}, {5, 37, 40, 0, 60}};
    FOR_EACH_DTYPE(dtype) {
        for (int i = 0; i < DP_COUNT(shapes); i++)
            check_against_reference(dtype, shapes[i]);
    }
}

/* On a GPU, these end in a thread's registers, in shared memory, and past that. The targets are the
 * last class, and one in a whole pack. */
static void real_vocabularies_match_the_reference(void) {
    const int vocabularies[] = {32000, 50257, 128256, 151936};
    for (int i = 0; i < DP_COUNT(vocabularies); i++) {
        shape s = {2, vocabularies[i], (int)dp_round_up(vocabularies[i], 64), 0, 2};
        check_against_reference(device->info.has_bf16 ? DP_BF16 : DP_F16, s);
    }
    check_against_reference(DP_F32, (shape){2, 82001, 82048, 0, 2});
}

static void logits_of_any_size_keep_their_loss(void) {
    problem p = draw_problem(DP_F32, (shape){2, 19, 24, 0, 1});
    set_element(p.logits, 3, -INFINITY);
    set_element(p.logits, 17, -INFINITY);
    set_element(p.logits, 19, 3e38);
    const double *losses = download(cross_entropy(&p, true).losses);
    CHECK(isfinite(losses[0]) && losses[1] == 0);
}

static void a_target_below_zero_counts_for_nothing(void) {
    FOR_EACH_DTYPE(dtype) {
        problem p = draw_problem(dtype, (shape){3, 37, 40, 0, 2});
        p.targets[1] = -1;
        set_element(p.logits, 40, NAN);
        outcome trained = cross_entropy(&p, true);
        const double *losses = download(trained.losses);
        CHECK(losses[0] > 0 && losses[1] == 0 && losses[2] > 0);
        EXPECT(slice(trained.padded_logits, 40, 40), HOST_ARRAY(real, 40));
    }
}

static real evaluate(const void *context) {
    const problem *p = context;
    return weighted_sum(cross_entropy(p, false).losses,
                        normal_tensor(DP_F32, p->s.rows, loss_weight, 0));
}

static void gradient_matches_finite_differences(void) {
    FOR_EACH_DTYPE(dtype) {
        problem p = draw_problem(dtype, (shape){5, 37, 40, 0, 2}), fp32 = p;
        outcome trained = cross_entropy(&p, true);
        tensor gradient = poisoned(dtype, p.logits.count);
        for (int64_t row = 0; row < p.s.rows; row++)
            memcpy(gradient.values + row * p.s.classes, download(row_of(&p, trained, row)),
                   (size_t)p.s.classes * sizeof(double));
        upload(gradient);
        fp32.logits = converted(p.logits, DP_F32);
        objective f = {evaluate, &fp32};
        EXPECT_SLOPE(f, fp32.logits, gradient, dtype);
    }
}

static void any_bad_logit_reaches_its_loss(void) {
    const double bad[] = {NAN, INFINITY};
    FOR_EACH_DTYPE(dtype) {
        for (int i = 0; i < DP_COUNT(bad); i++) {
            problem p = draw_problem(dtype, (shape){20, 19, 24, 0, 1});
            for (int row = 0; row < 19; row++)
                set_element(p.logits, row * 19 + row, bad[i]);
            const double *losses = download(cross_entropy(&p, true).losses);
            for (int row = 0; row < 20; row++)
                CHECK_THAT((isfinite(losses[row]) != 0) == (row == 19), "row %d has loss %g", row,
                           losses[row]);
        }
    }
}

static double add_up(tensor values, double start) {
    tensor total = normal_tensor(DP_F64, 1, start, 0);
    device->kernels.sum(device, &(dp_sum_args){values.count, values.data, total.data});
    return download(total)[0];
}

static void sum_adds_in_double_precision(void) {
    const int counts[] = {1, 31, 256, 1031};
    for (int i = 0; i < DP_COUNT(counts); i++) {
        begin_case("%d values", counts[i]);
        tensor values = normal_tensor(DP_F32, counts[i], 5, 1);
        double wanted = 0.1;
        for (int at = 0; at < counts[i]; at++)
            wanted += values.values[at];
        CHECK_NEAR(add_up(values, 0.1), wanted, counts[i] * DBL_EPSILON * wanted);
        set_element(values, counts[i] - 1, NAN);
        CHECK(isnan(add_up(values, 0)));
    }
}

static void sum_on_the_grid_rounds_only_its_own_sum(void) {
    const double step = 0x1p-20, start = 3 + step / 8;
    const double steps[][2] = {{0.25, 0}, {0.75, 1}, {-0.75, -1}, {0.5, 0}, {1.5, 2}};
    for (int i = 0; i < DP_COUNT(steps); i++) {
        begin_case("%g steps past the grid", steps[i][0]);
        /* Each value alone would round to 0. */
        tensor values = normal_tensor(DP_F32, 257, steps[i][0] * step / 256, 0);
        tensor total = normal_tensor(DP_F64, 1, start, 0);
        set_element(values, 100, 1000);
        device->kernels.sum(device, &(dp_sum_args){values.count, values.data, total.data, true});
        CHECK_NEAR(download(total)[0], start + 1000 + steps[i][1] * step, 0);
        set_element(values, 0, NAN);
        device->kernels.sum(device, &(dp_sum_args){values.count, values.data, total.data, true});
        CHECK(isnan(download(total)[0]));
    }
}

const test_suite loss_suite = SUITE(
    "loss", TEST(cross_entropy_matches_the_reference), TEST(real_vocabularies_match_the_reference),
    TEST(logits_of_any_size_keep_their_loss), TEST(a_target_below_zero_counts_for_nothing),
    TEST(gradient_matches_finite_differences), TEST(any_bad_logit_reaches_its_loss),
    TEST(sum_adds_in_double_precision), TEST(sum_on_the_grid_rounds_only_its_own_sum));
