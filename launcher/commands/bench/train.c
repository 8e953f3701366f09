/* dptrain bench train: a config's steady speed, without its data. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/host.h"
#include "common/units.h"
#include "kernels/hardware/peak.h"
#include "launcher/cli/command.h"
#include "launcher/cli/flags.h"
#include "launcher/cli/output.h"
#include "launcher/job/job.h"
#include "trainer/profile/ceilings.h"
#include "trainer/trainer.h"

static const char usage[] =
    "Usage: [mpirun -np N] dptrain bench train [OPTION ...] CONFIG [key=value ...]\n"
    "\n"
    "Trains the config's model from random weights on random tokens, and prints the median step's\n"
    "speed and MFU. It needs none of the config's text, and writes no run folder. Tables and "
    "arrays\n"
    "are read, since the model's sizes come from them. A loss or gradient that is not finite is\n"
    "exit status 3; steps that overflow while fp16's scale comes down are only left out.\n"
    "\n"
    "  --steps N  how many (20)\n"
    "  --json     print one JSON object\n";

typedef struct {
    dp_job job;
    dp_strings words;
    int64_t steps;
    bool as_json;
    dp_train_options options;
    dp_trial trial;
    double peak;      /* FLOP/s a rank. */
    bool is_measured; /* Otherwise the peak is a datasheet's. An unknown GPU has neither. */
} bench;

/* Writes one global batch as a token file. Every rank writes the same tokens. */
static dp_status write_tokens(const dp_config *c, int64_t samples, FILE *file, dp_error *err) {
    dp_token_header described = {.tokens = samples * c->data.sequence_length + 1, .id_bytes = 4};
    uint8_t header[DP_SHARD_HEADER_BYTES];
    dp_shard_header_render(&described, header);
    fwrite(header, sizeof header, 1, file);
    for (int64_t i = 0; i < described.tokens; i++) {
        uint32_t id = (uint32_t)(dp_random(1, (uint64_t)i) % (uint64_t)c->model.vocab_size);
        fwrite(&id, sizeof id, 1, file);
    }
    return fflush(file) == 0 && !ferror(file)
               ? DP_OK
               : dp_fail(err, DP_FAULT, "cannot write random tokens: %s; set TMPDIR",
                         strerror(errno));
}

static int64_t global_batch_of(const dp_config *c, int ranks) {
    return c->train.global_batch != DP_UNSET ? c->train.global_batch
                                             : c->accumulation_steps * c->train.micro_batch * ranks;
}

static dp_status open_tokens(dp_job *j, const char *path, FILE *file, dp_error *err) {
    const dp_config *c = j->config;
    dp_status status =
        file ? write_tokens(c, global_batch_of(c, j->group->size), file, err)
             : dp_fail(err, DP_FAULT, "cannot create %s: %s; set TMPDIR", path, strerror(errno));
    DP_TRY(dp_group_agree(j->group, status, err));
    return dp_job_open_token_file(j, path, err);
}

/* Once the file is mapped it needs no name. */
static dp_status generate_data(dp_job *j, dp_error *err) {
    const char *folder = dp_variable("TMPDIR");
    char *path = dp_format("%s/dptrain-XXXXXX.bin", folder ? folder : "/tmp");
    int descriptor = mkstemps(path, (int)strlen(".bin"));
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    dp_status status = open_tokens(j, path, file, err);
    if (file) {
        fclose(file);
        unlink(path);
    }
    free(path);
    return status;
}

static dp_status find_peak(bench *b, dp_error *err) {
    dp_device *device = b->job.selection.device;
    b->peak = dp_peak_flops(&device->info, b->options.dtype, b->options.tf32);
    b->is_measured = !b->job.selection.module;
    if (!b->is_measured)
        return DP_OK;
    dp_ceilings ceilings = {0};
    device->same_for_any_threads = false;
    DP_TRY(dp_measure_ceilings(device, b->options.dtype, false, &ceilings, err));
    b->peak = ceilings.flops;
    return DP_OK;
}

static dp_status print(const bench *b, dp_error *err) {
    const char *device = b->job.selection.device->info.name,
               *basis = b->is_measured ? "a measured product" : "the datasheet";
    int ranks = b->job.group->size;
    double rate = dp_trial_rate(&b->trial, b->steps),
           flops = rate * b->trial.flops_per_token / ranks;
    if (b->as_json) {
        json_t *all = json_pack(
            "{s:o, s:s, s:i, s:I, s:I, s:f, s:f, s:o, s:s}", "device", dp_json_text(device),
            "precision", dp_precision_name(&b->options), "ranks", ranks, "micro_batch",
            (json_int_t)b->trial.micro_batch, "bytes", (json_int_t)b->trial.needs.total,
            "tokens_per_s", rate, "flops_per_s", flops, "mfu",
            b->peak > 0 ? json_real(flops / b->peak) : json_null(), "peak_from", basis);
        dp_print_json(all);
        return dp_output_flush(err);
    }
    printf("%d x %s; %s, micro-batch %s, %s a rank\n", ranks, device,
           dp_precision_name(&b->options), dp_count_label(b->trial.micro_batch).text,
           dp_size_label(b->trial.needs.total).text);
    printf("%s %s/s, %s a rank; %.3g model TFLOP/s a rank\n", dp_count_label(llround(rate)).text,
           dp_input_unit(&b->options), dp_count_label(llround(rate / ranks)).text, flops / 1e12);
    if (b->peak > 0)
        printf("MFU %.1f%%, of the %.3g TFLOP/s of %s\n", 100 * flops / b->peak, b->peak / 1e12,
               basis);
    return dp_output_flush(err);
}

static dp_status read_arguments(bench *b, int count, char *const *arguments, dp_error *err) {
    const dp_flag flags[] = {{"--steps", .number = &b->steps, .least = 1, .most = 1000000},
                             {"--json", .is_given = &b->as_json},
                             {0}};
    return dp_flags_parse_with_config(flags, "bench train", count, arguments, &b->words, err);
}

static dp_status time_steps(bench *b, int count, char *const *arguments, dp_error *err) {
    dp_job *j = &b->job;
    DP_TRY(dp_group_agree(j->group, read_arguments(b, count, arguments, err), err));
    DP_TRY(dp_job_configure(j, b->words.count, b->words.items, err));
    DP_TRY(dp_job_open_model(j, err));
    DP_TRY(dp_config_has_rows(j->config) ? dp_job_open_data(j, err) : generate_data(j, err));
    DP_TRY(dp_job_assume_fresh_start(j, j->group->size, err));
    DP_TRY(dp_job_open_device(j, err));
    b->options = dp_job_options(j);
    b->options.steps = b->steps;
    b->options.pretrained = NULL;
    b->trial.steps = DP_NEW_ARRAY(dp_step_result, b->steps);
    DP_TRY(dp_try_out(j->group, &j->selection, &j->dataset, &b->options, &b->trial, err));
    DP_TRY(dp_group_agree(j->group, find_peak(b, err), err));
    return dp_group_agree(j->group, j->group->rank == 0 ? print(b, err) : DP_OK, err);
}

static dp_status run(dp_group *group, int count, char *const *arguments, dp_error *err) {
    bench *b = DP_NEW(bench);
    *b = (bench){.job.group = group, .steps = 20};
    dp_status status = time_steps(b, count, arguments, err);
    if (group->broken)
        return status; /* The loader may still be reading the data. */
    free(b->trial.steps);
    dp_job_close(&b->job);
    dp_strings_free(&b->words);
    free(b);
    return status;
}

const dp_command dp_bench_train_command = {"bench train", usage, .together = run};
