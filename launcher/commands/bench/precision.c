/* dptrain bench precision: the same first steps in each precision that the device has. */
#include <stdio.h>
#include <stdlib.h>

#include "common/alloc.h"
#include "common/log.h"
#include "common/units.h"
#include "launcher/cli/command.h"
#include "launcher/cli/flags.h"
#include "launcher/cli/output.h"
#include "launcher/job/job.h"
#include "launcher/job/train_options.h"
#include "trainer/trainer.h"

static const char usage[] =
    "Usage: [mpirun -np N] dptrain bench precision [OPTION ...] CONFIG [key=value ...]\n"
    "\n"
    "Trains the config's first steps in each precision that the device has, and compares their\n"
    "speed, their memory and their losses with fp32's. It writes no run folder. If a precision's\n"
    "steps are not finite, its row says so, and the exit status is 3.\n"
    "\n"
    "  --steps N  steps in each precision (20)\n"
    "  --json     print one JSON object a precision\n";

enum { PRECISIONS = DP_PRECISION_FP16 + 1 };

typedef struct {
    dp_job job;
    dp_strings words;
    int64_t steps;
    bool as_json;
    dp_trial trials[PRECISIONS];
    char *absences[PRECISIONS]; /* Why a precision has no figures. */
    bool failed[PRECISIONS];    /* It ran, but its steps were not finite. */
} comparison;

typedef struct {
    double tokens_per_second, last_loss;
    double distance; /* The most that a step's loss differs from fp32's; NaN without fp32. */
    int64_t skipped;
} figures;

static figures figures_of(const comparison *c, dp_precision precision) {
    const dp_step_result *steps = c->trials[precision].steps,
                         *fp32 = c->trials[DP_PRECISION_FP32].steps;
    figures f = {.last_loss = steps[c->steps - 1].loss,
                 .distance = c->absences[DP_PRECISION_FP32] ? NAN : 0};
    for (int64_t i = 0; i < c->steps; i++) {
        double distance = fabs(steps[i].loss - fp32[i].loss);
        f.distance = distance > f.distance || isnan(distance) ? distance : f.distance;
        f.skipped += steps[i].skipped;
    }
    f.tokens_per_second = dp_trial_rate(&c->trials[precision], c->steps);
    return f;
}

static void print_json(const comparison *c, dp_precision precision) {
    json_t *row = json_pack("{s:s}", "precision", dp_precision_names[precision]);
    if (c->absences[precision]) {
        json_object_set_new(row, c->failed[precision] ? "failed" : "not_run",
                            dp_json_text(c->absences[precision]));
    } else {
        figures f = figures_of(c, precision);
        json_object_set_new(row, "tokens_per_s", json_real(f.tokens_per_second));
        json_object_set_new(row, "bytes", json_integer(c->trials[precision].needs.total));
        json_object_set_new(row, "micro_batch", json_integer(c->trials[precision].micro_batch));
        json_object_set_new(row, "loss", dp_json_number(f.last_loss));
        json_object_set_new(row, "distance", dp_json_number(f.distance));
        json_object_set_new(row, "skipped", json_integer(f.skipped));
    }
    dp_print_json(row);
}

static void print_row(const comparison *c, dp_precision precision) {
    if (c->absences[precision]) {
        printf("%-9s  %s: %s\n", dp_precision_names[precision],
               c->failed[precision] ? "failed" : "not run", c->absences[precision]);
        return;
    }
    const dp_trial *trial = &c->trials[precision];
    figures f = figures_of(c, precision);
    char speed[32] = "-", distance[32] = "-";
    if (!c->absences[DP_PRECISION_FP32]) {
        snprintf(speed, sizeof speed, "%.2fx",
                 f.tokens_per_second / figures_of(c, DP_PRECISION_FP32).tokens_per_second);
        snprintf(distance, sizeof distance, "%.1e", f.distance);
    }
    printf("%-9s %11s %7s %11s %12s %10.4f %10s %8s\n", dp_precision_names[precision],
           dp_count_label(llround(f.tokens_per_second)).text, speed,
           dp_size_label(trial->needs.total).text, dp_count_label(trial->micro_batch).text,
           isnan(f.last_loss) ? NAN : f.last_loss, distance, dp_count_label(f.skipped).text);
}

static dp_status print_all(const comparison *c, dp_error *err) {
    if (!c->as_json)
        printf("%-9s %11s %7s %11s %12s %10s %10s %8s\n", "precision",
               dp_config_has_rows(c->job.config) ? "samples/s" : "tokens/s", "speed", "memory",
               "micro-batch", "last loss", "from fp32", "skipped");
    for (dp_precision precision = DP_PRECISION_FP32; precision <= DP_PRECISION_FP16; precision++)
        (c->as_json ? print_json : print_row)(c, precision);
    return dp_output_flush(err);
}

static dp_status try_precision(comparison *c, dp_precision precision, dp_error *err) {
    dp_job *j = &c->job;
    DP_TRY(dp_job_open_device_for(j, precision, err));
    dp_train_options options = dp_job_options(j);
    options.steps = c->steps;
    dp_log_info("%s: %s steps on %s", dp_precision_names[precision], dp_count_label(c->steps).text,
                j->selection.device->info.name);
    return dp_try_out(j->group, &j->selection, &j->dataset, &options, &c->trials[precision], err);
}

/* A precision that the device lacks, or that does not fit, gets a row and is no failure. */
static dp_status try_all(comparison *c, dp_error *err) {
    bool any = false;
    for (dp_precision precision = DP_PRECISION_FP32; precision <= DP_PRECISION_FP16; precision++) {
        c->trials[precision].steps = DP_NEW_ARRAY(dp_step_result, c->steps);
        dp_status status = try_precision(c, precision, err);
        c->failed[precision] = status == DP_DIVERGED;
        if (status != DP_OK && !c->failed[precision] &&
            (status != DP_BAD_INPUT || !c->job.selection.device || c->job.group->broken))
            return status;
        const char *lack = dp_precision_lack(precision, &c->job.selection.device->info);
        c->absences[precision] = status == DP_OK ? NULL : dp_copy(lack ? lack : err->message);
        any |= status == DP_OK || c->failed[precision];
    }
    return any ? DP_OK : DP_BAD_INPUT;
}

static dp_status first_failure(const comparison *c, dp_error *err) {
    for (dp_precision precision = DP_PRECISION_FP32; precision <= DP_PRECISION_FP16; precision++) {
        if (c->failed[precision])
            return dp_fail(err, DP_DIVERGED, "in %s, %s", dp_precision_names[precision],
                           c->absences[precision]);
    }
    return DP_OK;
}

static dp_status read_arguments(comparison *c, int count, char *const *arguments, dp_error *err) {
    const dp_flag flags[] = {{"--steps", .number = &c->steps, .least = 1, .most = 1000000},
                             {"--json", .is_given = &c->as_json},
                             {0}};
    return dp_flags_parse_with_config(flags, "bench precision", count, arguments, &c->words, err);
}

static dp_status compare(comparison *c, int count, char *const *arguments, dp_error *err) {
    dp_job *j = &c->job;
    DP_TRY(dp_group_agree(j->group, read_arguments(c, count, arguments, err), err));
    DP_TRY(dp_job_configure(j, c->words.count, c->words.items, err));
    DP_TRY(dp_job_open_model(j, err));
    DP_TRY(dp_job_open_data(j, err));
    DP_TRY(dp_job_assume_fresh_start(j, j->group->size, err));
    /* The device is opened once first, so that its failure is not taken for a precision's. */
    DP_TRY(dp_job_open_device_for(j, DP_PRECISION_FP32, err));
    DP_TRY(try_all(c, err));
    DP_TRY(dp_group_agree(j->group, j->group->rank == 0 ? print_all(c, err) : DP_OK, err));
    return first_failure(c, err);
}

static dp_status run(dp_group *group, int count, char *const *arguments, dp_error *err) {
    comparison *c = DP_NEW(comparison);
    *c = (comparison){.job.group = group, .steps = 20};
    dp_status status = compare(c, count, arguments, err);
    if (group->broken)
        return status; /* The loader may still be reading the data. */
    for (int i = 0; i < PRECISIONS; i++) {
        free(c->trials[i].steps);
        free(c->absences[i]);
    }
    dp_job_close(&c->job);
    dp_strings_free(&c->words);
    free(c);
    return status;
}

const dp_command dp_bench_precision_command = {"bench precision", usage, .together = run};
