#include <math.h>

#include "tests/unit/host/suites.h"
#include "trainer/infer/sampling.h"

enum { TOKENS = 6, DRAWS = 20000 };

static const double probabilities[TOKENS] = {0.1, 0.4, 0, 0.05, 0.3, 0.15};

static void check_shares(dp_sampling sampling, const double weights[TOKENS]) {
    float logits[TOKENS];
    double counts[TOKENS] = {0}, total = 0;
    for (int id = 0; id < TOKENS; id++) {
        logits[id] = (float)log(probabilities[id]) + 100;
        total += weights[id];
    }
    for (int draw = 0; draw < DRAWS; draw++)
        counts[dp_sample_token(&sampling, logits, TOKENS, draw)]++;
    for (int id = 0; id < TOKENS; id++) {
        double share = weights[id] / total;
        set_context("token %d", id);
        CHECK_NEAR(counts[id] / DRAWS, share, 4 * sqrt(share * (1 - share) / DRAWS));
    }
}

static void draws_follow_the_probabilities(void) {
    check_shares((dp_sampling){1, 0, 1}, probabilities);
}

static void half_the_temperature_squares_them(void) {
    check_shares((dp_sampling){0.5, 0, 1}, (double[]){100, 1600, 0, 25, 900, 225});
}

static void greedy_takes_the_likeliest(void) {
    check_shares((dp_sampling){0, 0, 1}, (double[]){0, 1, 0, 0, 0, 0});
    check_shares((dp_sampling){1, 0, 0}, (double[]){0, 1, 0, 0, 0, 0});
}

static void top_k_keeps_that_many(void) {
    check_shares((dp_sampling){1, 3, 1}, (double[]){0, 40, 0, 0, 30, 15});
    check_shares((dp_sampling){1, 100, 1}, probabilities);
}

static void top_p_keeps_the_token_that_reaches_it(void) {
    check_shares((dp_sampling){1, 0, 0.8}, (double[]){0, 40, 0, 0, 30, 15});
}

static void top_p_counts_among_the_top_k(void) {
    check_shares((dp_sampling){1, 3, 0.8}, (double[]){0, 40, 0, 0, 30, 0});
}

static void broken_logits_give_no_token(void) {
    dp_sampling greedy = {0, 0, 1};
    CHECK_INT(dp_sample_token(&greedy, (float[]){1, NAN}, 2, 0), -1);
    CHECK_INT(dp_sample_token(&greedy, (float[]){1, INFINITY}, 2, 0), -1);
}

HOST_SUITE("sampling", TEST(draws_follow_the_probabilities),
           TEST(half_the_temperature_squares_them), TEST(greedy_takes_the_likeliest),
           TEST(top_k_keeps_that_many), TEST(top_p_keeps_the_token_that_reaches_it),
           TEST(top_p_counts_among_the_top_k), TEST(broken_logits_give_no_token));
