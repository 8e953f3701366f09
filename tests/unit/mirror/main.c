/* Starts of one run that overlap, die and come late, in seeded orders, through the real listing and
 * uploader. Each start is a thread, and only one runs at a time. */
#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

#include "common/random.h"
#include "tests/unit/harness.h"
#include "tests/unit/mirror/store.h"
#include "trainer/checkpoint/mirror/uploader.h"

enum { SEEDS = 300, STARTS = 4, TRIES = 3, LAST_STEP = 12 };

typedef struct {
    dp_uploader uploader;
    uint64_t key;
    int64_t last_step, step;
    bool comes_late; /* Its share is not mounted yet, so it takes the mirror for a new one. */
    bool is_dead, has_ended, exited_0;
    pthread_t thread;
    sem_t turn;
} start;

static const dp_destination destination = {.label = "in memory"};
static sem_t scheduler;

static dp_status give_way(void *context, dp_error *err) {
    start *s = context;
    if (!s->is_dead) {
        sem_post(&scheduler);
        sem_wait(&s->turn);
    }
    return s->is_dead ? dp_fail(err, DP_FAULT, "it has died") : DP_OK;
}

/* As a resume does it: the first in the listing that verifies. */
static int64_t resumed_step(const dp_listing *listing) {
    for (int i = 0; i < listing->folder_count; i++) {
        const dp_mirror_entry *entry = &listing->folders[i].entry;
        if (listing->folders[i].committed && store_verifies(entry->name, entry->step))
            return entry->step;
    }
    return 0;
}

static void begin(start *s) {
    dp_listing listing = {0};
    dp_error err;
    if (!s->comes_late)
        dp_listing_read(&s->uploader.rclone, &listing, &err);
    s->step = resumed_step(&listing);
    s->last_step = dp_max(s->last_step, s->step);
    s->uploader.start.generation = dp_listing_last_generation(&listing) + 1;
    dp_listing_free(&listing);
    char *marker = dp_start_id_marker_name(&s->uploader.start);
    store_put(marker, 0);
    free(marker);
}

static bool deliver(start *s) {
    dp_staged_upload staged = {dp_format("%" PRId64, s->step), s->step, .has_checkpoint = true,
                               .has_model = s->step == s->last_step, .may_prune = true};
    dp_error err;
    dp_status status = DP_FAULT;
    for (int i = 0; i < TRIES && status == DP_FAULT; i++)
        status = dp_uploader_send(&s->uploader, &staged, &err);
    free(staged.folder);
    return status == DP_OK;
}

static void *run_start(void *context) {
    start *s = context;
    sem_wait(&s->turn);
    begin(s);
    for (bool is_last = false; !is_last && !s->is_dead;) {
        s->step =
            dp_min(s->step + 1 + (int64_t)(dp_random(s->key, (uint64_t)s->step) % 4), s->last_step);
        is_last = s->step == s->last_step;
        s->exited_0 = deliver(s) && is_last && !s->is_dead;
    }
    s->has_ended = true;
    sem_post(&scheduler);
    return NULL;
}

typedef struct {
    bool lengths_differ, may_die;
} conditions;

static void launch(start *s, uint64_t key, conditions c) {
    *s = (start){.uploader = {.rclone = {&destination, {give_way, s}},
                              .start = {RUN_ID, .random = (uint32_t)key},
                              .keep = 1 + (int64_t)(dp_random(key, 100) % 3),
                              .keep_every = 5,
                              .warned_of_leader = true},
                 .key = key,
                 .last_step =
                     LAST_STEP - (c.lengths_differ ? (int64_t)(dp_random(key, 101) % 3) : 0),
                 .comes_late = dp_random(key, 102) % 4 == 0};
    sem_init(&s->turn, 0, 0);
    REQUIRE(pthread_create(&s->thread, NULL, run_start, s) == 0);
}

static int64_t resumed_step_now(void) {
    dp_listing listing = {0};
    dp_error err;
    dp_listing_read(&(dp_rclone){&destination}, &listing, &err);
    int64_t step = resumed_step(&listing);
    dp_listing_free(&listing);
    return step;
}

/* Lets the start make one change, and returns whether the rules still hold. */
static bool take_turn(start *s) {
    int64_t best = store_best_step(), step = s->step;
    sem_post(&s->turn);
    sem_wait(&scheduler);
    int64_t removed = store_take_highest_removed();
    return CHECK_THAT(store_best_step() >= best, "step %" PRId64 " was lost", best) &&
           CHECK_THAT(removed <= step, "step %" PRId64 " pruned step %" PRId64, step, removed) &&
           (store_best_step() == best || CHECK_INT(resumed_step_now(), store_best_step()));
}

/* A start has several turns in a row, so that some get far ahead of others. */
static bool play(start *starts, uint64_t key, conditions c) {
    bool holds = true;
    store_clear();
    for (int i = 0; i < STARTS; i++)
        launch(&starts[i], dp_random(key, (uint64_t)i), c);
    for (uint64_t round = STARTS, left = STARTS; left > 0; round++) {
        uint64_t dice = dp_random(key, round);
        start *s = &starts[dice % STARTS];
        if (s->has_ended)
            continue;
        s->is_dead = !holds || (c.may_die && dp_random(dice, 0) % 12 == 0);
        for (uint64_t turns = 1 + dp_random(dice, 1) % (1 + key % 24); turns > 0 && !s->has_ended;
             turns--)
            holds = take_turn(s) && holds;
        left -= s->has_ended;
    }
    for (int i = 0; i < STARTS; i++) {
        pthread_join(starts[i].thread, NULL);
        sem_destroy(&starts[i].turn);
    }
    return holds && CHECK_INT(resumed_step_now(), store_best_step());
}

static bool has_model_of(int64_t lowest_step) {
    int64_t marked = store_get("model/dptrain.json");
    return CHECK_THAT(marked >= lowest_step, "the model is of step %" PRId64, marked) &&
           CHECK_INT(store_get("model/model.safetensors"), marked);
}

static void the_best_checkpoint_is_never_lost_or_hidden(void) {
    start starts[STARTS];
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        set_context("seed %" PRIu64, seed);
        REQUIRE(play(starts, dp_random(1, seed), (conditions){seed % 8 == 0, .may_die = true}));
    }
}

static void exit_0_leaves_the_model_whoever_else_dies(void) {
    start starts[STARTS];
    int finished = 0;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        set_context("seed %" PRIu64, seed);
        REQUIRE(play(starts, dp_random(4, seed), (conditions){.may_die = true}));
        for (int i = 0; i < STARTS; i++) {
            REQUIRE(!starts[i].exited_0 || has_model_of(LAST_STEP));
            finished += starts[i].exited_0;
        }
    }
    CHECK(finished > SEEDS);
}

static void starts_that_all_finish_exit_0_and_leave_the_model(void) {
    start starts[STARTS];
    for (uint64_t seed = 0; seed < SEEDS / 4; seed++) {
        set_context("seed %" PRIu64, seed);
        REQUIRE(play(starts, dp_random(2, seed), (conditions){0}));
        for (int i = 0; i < STARTS; i++)
            REQUIRE(starts[i].exited_0);
        REQUIRE(has_model_of(LAST_STEP));
    }
}

static void starts_of_other_lengths_leave_a_model_that_is_what_it_says(void) {
    start starts[STARTS];
    for (uint64_t seed = 0; seed < SEEDS / 4; seed++) {
        set_context("seed %" PRIu64, seed);
        REQUIRE(play(starts, dp_random(3, seed), (conditions){.lengths_differ = true}));
        REQUIRE(has_model_of(LAST_STEP - 2));
    }
}

static const test_suite suite =
    SUITE("mirror", TEST(the_best_checkpoint_is_never_lost_or_hidden),
          TEST(exit_0_leaves_the_model_whoever_else_dies),
          TEST(starts_that_all_finish_exit_0_and_leave_the_model),
          TEST(starts_of_other_lengths_leave_a_model_that_is_what_it_says));

int main(int argc, char **argv) {
    sem_init(&scheduler, 0, 0);
    return run_suites((const test_suite *const[]){&suite, NULL}, argv + 1);
}
