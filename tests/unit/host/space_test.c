#include "tests/unit/host/suites.h"
#include "trainer/checkpoint/space.h"

/* A checkpoint takes 30 bytes, and the model 10. */
static void check_room(dp_save_plan plan, int64_t least, int64_t most) {
    plan.checkpoint_bytes = 30;
    plan.model_bytes = 10;
    plan.by_clock = plan.every_steps == 0;
    dp_room room = dp_room_needed(&plan);
    CHECK_INT(room.least, least);
    CHECK_INT(room.most, most);
}

static void a_new_run_needs_one_checkpoint_more_than_it_keeps(void) {
    check_room((dp_save_plan){.keep = 3, .last_step = 1000}, 40, 120);
    check_room((dp_save_plan){.keep = 3, .every_steps = 100, .last_step = 1000}, 120, 120);
    check_room((dp_save_plan){.keep = 3, .every_steps = 500, .last_step = 1000}, 70, 70);
    check_room((dp_save_plan){.keep = 1, .keep_every = 100, .last_step = 1000}, 310, 310);
}

static void a_resume_counts_what_is_there(void) {
    check_room((dp_save_plan){.keep = 3, .first_step = 9, .last_step = 99, .held = 3}, 30, 30);
    check_room((dp_save_plan){.keep = 3, .first_step = 9, .last_step = 99, .held = 1}, 40, 90);
    check_room((dp_save_plan){.keep = 3, .first_step = 99, .last_step = 99, .held = 1}, 10, 10);
}

HOST_SUITE("space", TEST(a_new_run_needs_one_checkpoint_more_than_it_keeps),
           TEST(a_resume_counts_what_is_there));
