#include <float.h>
#include <math.h>

#include "tests/unit/host/suites.h"
#include "trainer/optim/schedule.h"

#define CHECK_RATE(schedule, step, wanted)                                                         \
    CHECK_NEAR(dp_schedule_rate(&(schedule), step), wanted, 4 * DBL_EPSILON * (schedule).lr)

static dp_schedule schedule_of(int kind) {
    return (dp_schedule){(dp_schedule_kind)kind, .lr = 1e-3,         .min_lr = 1e-4,
                         .steps = 110,           .warmup_steps = 10, .decay_steps = 20};
}

static void all_warm_up_linearly(void) {
    for (int kind = DP_SCHEDULE_COSINE; kind <= DP_SCHEDULE_WSD; kind++) {
        dp_schedule s = schedule_of(kind);
        for (int step = 1; step <= 10; step++)
            CHECK_RATE(s, step, 1e-4 * step);
    }
}

static void each_follows_its_formula_after_the_warm_up(void) {
    dp_schedule cosine = schedule_of(DP_SCHEDULE_COSINE), linear = schedule_of(DP_SCHEDULE_LINEAR);
    dp_schedule constant = schedule_of(DP_SCHEDULE_CONSTANT), wsd = schedule_of(DP_SCHEDULE_WSD);
    for (int step = 11; step <= 300; step++) {
        double progress = fmin((step - 10) / 100.0, 1);
        CHECK_RATE(cosine, step, 1e-4 + 9e-4 * pow(cos(progress * M_PI / 2), 2));
        CHECK_RATE(linear, step, 1e-3 - 9e-4 * progress);
        CHECK_RATE(constant, step, 1e-3);
        CHECK_RATE(wsd, step, 1e-4 + 9e-4 * fmax(0, fmin(1, (110 - step) / 20.0)));
    }
}

static void phases_may_be_empty_or_overlap(void) {
    dp_schedule no_warm_up = {DP_SCHEDULE_LINEAR, .lr = 1, .steps = 4};
    CHECK_RATE(no_warm_up, 1, 0.75);
    CHECK_RATE(no_warm_up, 4, 0.125);
    dp_schedule all_warm_up = {DP_SCHEDULE_COSINE, .lr = 1, .steps = 4, .warmup_steps = 4};
    CHECK_RATE(all_warm_up, 4, 1);
    CHECK_RATE(all_warm_up, 5, 0);
    dp_schedule wsd = {DP_SCHEDULE_WSD, .lr = 1, .steps = 6, .warmup_steps = 2, .decay_steps = 5};
    CHECK_RATE(wsd, 3, 0.75);
    wsd.decay_steps = 0;
    CHECK_RATE(wsd, 5, 1);
    CHECK_RATE(wsd, 6, 1);
}

static void no_step_of_a_schedule_has_rate_zero(void) {
    const int64_t lengths[] = {1, 2, 7, 1000000000000};
    for (int kind = DP_SCHEDULE_COSINE; kind <= DP_SCHEDULE_WSD; kind++) {
        for (int i = 0; i < DP_COUNT(lengths); i++) {
            dp_schedule s = {(dp_schedule_kind)kind, .lr = 1, .steps = lengths[i],
                             .decay_steps = 3};
            double last = dp_schedule_rate(&s, s.steps);
            CHECK(last > 0 && last <= dp_schedule_rate(&s, dp_max(s.steps - 1, 1)));
            CHECK_INT(dp_schedule_last_useful_step(&s),
                      kind == DP_SCHEDULE_CONSTANT ? INT64_MAX : s.steps);
        }
    }
    dp_schedule one_step = {DP_SCHEDULE_COSINE, .lr = 1, .steps = 1};
    CHECK_RATE(one_step, 1, 0.5);
}

static void a_later_start_shifts_every_phase(void) {
    for (int kind = DP_SCHEDULE_COSINE; kind <= DP_SCHEDULE_WSD; kind++) {
        dp_schedule own = schedule_of(kind), shifted = own;
        shifted.start += 500;
        shifted.steps += 500;
        for (int step = 1; step <= 120; step++)
            CHECK_RATE(shifted, 500 + step, dp_schedule_rate(&own, step));
    }
}

HOST_SUITE("schedule", TEST(all_warm_up_linearly), TEST(each_follows_its_formula_after_the_warm_up),
           TEST(phases_may_be_empty_or_overlap), TEST(no_step_of_a_schedule_has_rate_zero),
           TEST(a_later_start_shifts_every_phase));
