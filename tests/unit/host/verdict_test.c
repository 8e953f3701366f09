#include <math.h>

#include "common/random.h"
#include "launcher/commands/tune/significance.h"
#include "tests/unit/host/suites.h"

enum { EXPERIMENTS = 4000 };

/* How often a candidate wins, with 3% of noise on each trial and a drift from round to round. */
static double share_of_wins(double true_gain, int rounds) {
    int wins = 0;
    for (uint64_t experiment = 0; experiment < EXPERIMENTS; experiment++) {
        dp_timings reference = {0}, candidate = {0};
        for (int i = 0; i < rounds; i++) {
            float noise[2];
            dp_random_normal_pair(dp_random(1, experiment), (uint64_t)i, noise);
            reference.seconds[i] = (1 + i) * exp(0.03 * noise[0]);
            candidate.seconds[i] = (1 + i) * exp(0.03 * noise[1]) * (1 - true_gain);
        }
        wins += dp_tune_judge(&reference, &candidate, rounds).wins;
    }
    return (double)wins / EXPERIMENTS;
}

static void an_equal_candidate_wins_one_time_in_forty(void) {
    static const int rounds[] = {2, 3, 5, 9, 10, 30};
    for (int i = 0; i < DP_COUNT(rounds); i++) {
        set_context("%d rounds", rounds[i]);
        CHECK_NEAR(share_of_wins(0, rounds[i]), 0.025, 0.008);
    }
}

static void a_real_gain_shows_through_noise_and_drift(void) {
    CHECK(share_of_wins(0.1, 5) > 0.95);
    CHECK(share_of_wins(-0.1, 5) == 0);
}

static void a_sure_gain_must_also_be_worth_having(void) {
    dp_timings reference = {{1, 1, 1}}, slight = {{0.995, 0.995, 0.995}};
    dp_tune_gain verdict = dp_tune_judge(&reference, &slight, 3);
    CHECK_NEAR(verdict.gain, 0.005, 1e-12);
    CHECK(verdict.noise < verdict.gain && !verdict.wins);
}

static void more_changes_must_beat_fewer(void) {
    dp_timings contenders[] = {{{1, 1, 1}}, {{0.9, 0.9, 0.9}}, {{0.85, 0.92, 0.88}}};
    CHECK_INT(dp_tune_pick(contenders, 3, 3), 1);
    contenders[2] = (dp_timings){{0.8, 0.8, 0.8}};
    CHECK_INT(dp_tune_pick(contenders, 3, 3), 2);
    contenders[1].failed = true;
    CHECK_INT(dp_tune_pick(contenders, 3, 3), 2);
    contenders[2].failed = true;
    CHECK_INT(dp_tune_pick(contenders, 3, 3), 0);
}

HOST_SUITE("verdict", TEST(an_equal_candidate_wins_one_time_in_forty),
           TEST(a_real_gain_shows_through_noise_and_drift),
           TEST(a_sure_gain_must_also_be_worth_having), TEST(more_changes_must_beat_fewer));
