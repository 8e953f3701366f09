/* dptrain bench ops: each operation of a step, against what the device can do at best. */
#include <stdio.h>
#include <stdlib.h>

#include "common/units.h"
#include "kernels/select.h"
#include "launcher/cli/command.h"
#include "launcher/cli/flags.h"
#include "launcher/cli/output.h"
#include "launcher/job/train_options.h"
#include "launcher/placement/cores.h"
#include "trainer/profile/ceilings.h"
#include "trainer/profile/operations.h"

static const char usage[] =
    "Usage: dptrain bench ops [OPTION ...]\n"
    "\n"
    "Measures a large product and a large copy, and then each operation of a training step. An\n"
    "operation's share is the time that those two ceilings allow it, over the time that it takes.\n"
    "\n"
    "  --model NAME      gpt2-124m, qwen2.5-0.5b, qwen3-0.6b, or tiny as a quick test (gpt2-124m)\n"
    "  --device NAME     auto, cuda or cpu (auto)\n"
    "  --precision NAME  auto, fp32, tf32, bf16 or fp16 (auto)\n"
    "  --samples N       in the micro-batch (16 on a GPU, 1 on a CPU)\n"
    "  --length N        tokens a sample (1024)\n"
    "  --layers N        how many of the model's (2)\n"
    "  --rounds N        of which it takes the median (5)\n"
    "  --json            print one JSON object a line\n";

static const char *const model_names[] = {"gpt2-124m", "qwen2.5-0.5b", "qwen3-0.6b", "tiny", NULL};

static const dp_model_options models[] = {
    {.heads = 12, .width = 768, .vocab_size = 50257},
    {.heads = 14,
     .width = 896,
     .vocab_size = 151936,
     .family = DP_FAMILY_LLAMA,
     .variant = DP_VARIANT_QWEN2,
     .ffn_width = 4864,
     .kv_heads = 2},
    {.heads = 16,
     .width = 1024,
     .vocab_size = 151936,
     .family = DP_FAMILY_LLAMA,
     .variant = DP_VARIANT_QWEN3,
     .ffn_width = 3072,
     .kv_heads = 8,
     .head_size = 128},
    {.heads = 1, .width = 32, .vocab_size = 256},
};

enum { TINY = DP_COUNT(models) - 1 };

typedef struct {
    int model, device, precision;
    int64_t samples, length, layers, rounds;
    bool as_json;
    dp_selection selection;
    dp_ceilings ceilings;
    dp_timing_row *rows;
    int row_count;
} bench;

static dp_status read_arguments(bench *b, int count, char *const *arguments, dp_error *err) {
    const dp_flag flags[] = {
        {"--model", .choice = &b->model, .choices = model_names},
        {"--device", .choice = &b->device, .choices = dp_device_names},
        {"--precision", .choice = &b->precision, .choices = dp_precision_names},
        {"--samples", .number = &b->samples, .least = 1, .most = 512},
        {"--length", .number = &b->length, .least = 1, .most = 32768},
        {"--layers", .number = &b->layers, .least = 1, .most = 128},
        {"--rounds", .number = &b->rounds, .least = 1, .most = 1000},
        {"--json", .is_given = &b->as_json},
        {0},
    };
    dp_strings rest = {0};
    dp_status status = dp_flags_parse(flags, count, arguments, &rest, err);
    if (status == DP_OK)
        status = dp_flags_refuse_rest(&rest, "bench ops", err);
    if (status == DP_OK && rest.count > 0)
        status = dp_fail(err, DP_BAD_INPUT,
                         "bench ops takes only options, not '%.200s'; bench train times a config",
                         rest.items[0]);
    dp_strings_free(&rest);
    return status;
}

static dp_status open_device(bench *b, dp_group *group, dp_error *err) {
    dp_device_request request = {
        .choice = (dp_device_choice)b->device, .system_root = "", .is_from_flag = true};
    DP_TRY(dp_own_threads(group, &request.threads, err));
    DP_TRY(dp_device_select(&request, &b->selection, err));
    dp_device *device = b->selection.device;
    if (b->precision == DP_PRECISION_AUTO)
        b->precision = (int)dp_auto_precision(&device->info, device->info.has_fast_bf16);
    device->uses_tf32 = b->precision == DP_PRECISION_TF32;
    const char *lack = dp_precision_lack((dp_precision)b->precision, &device->info);
    return lack ? dp_fail(err, DP_BAD_INPUT, "%s, and this device is %s", lack, device->info.name)
                : DP_OK;
}

static dp_status measure(bench *b, dp_error *err) {
    dp_device *device = b->selection.device;
    bool is_tiny = b->model == TINY;
    b->samples = b->samples ? b->samples : b->selection.module && !is_tiny ? 16 : 1;
    b->length = b->length ? b->length : is_tiny ? 16 : 1024;
    dp_operations_request request = {models[b->model], dp_dtype_of((dp_precision)b->precision),
                                     b->samples, b->length, (int)b->rounds};
    request.model.layers = b->layers;
    request.model.context = b->length;
    DP_TRY(dp_measure_ceilings(device, request.dtype, is_tiny, &b->ceilings, err));
    DP_TRY(dp_time_operations(device, &request, &b->rows, &b->row_count, err));
    /* Again, because on a shared machine the first may have met a busy moment. */
    return dp_measure_ceilings(device, request.dtype, is_tiny, &b->ceilings, err);
}

static double least_seconds(const bench *b, const dp_timing_row *row) {
    return fmax(row->cost.flops / b->ceilings.flops, row->cost.bytes / b->ceilings.bytes);
}

static void print_json(const bench *b) {
    dp_print_json(json_pack("{s:o, s:s, s:f, s:f}", "device",
                            dp_json_text(b->selection.device->info.name), "precision",
                            dp_precision_names[b->precision], "flops_per_s", b->ceilings.flops,
                            "bytes_per_s", b->ceilings.bytes));
    for (const dp_timing_row *row = b->rows; row < b->rows + b->row_count; row++) {
        json_t *sizes = json_array();
        for (int i = 0; i < DP_COUNT(row->cost.sizes) && row->cost.sizes[i]; i++)
            json_array_append_new(sizes, json_integer(row->cost.sizes[i]));
        dp_print_json(json_pack(
            "{s:s, s:o, s:I, s:f, s:f, s:f, s:f, s:o}", "operation", row->name, "sizes", sizes,
            "calls", (json_int_t)row->calls, "flops", row->cost.flops, "bytes", row->cost.bytes,
            "seconds", row->seconds, "share", least_seconds(b, row) / fmax(row->seconds, 1e-9),
            "occupancy", row->occupancy > 0 ? json_real(row->occupancy) : json_null()));
    }
}

static void print_row(const bench *b, const dp_timing_row *row) {
    dp_text sizes = {0};
    for (int i = 0; i < DP_COUNT(row->cost.sizes) && row->cost.sizes[i]; i++)
        dp_text_add(&sizes, "%s%lld", i ? "x" : "", (long long)row->cost.sizes[i]);
    double seconds = fmax(row->seconds, 1e-9);
    bool computes = row->cost.flops / b->ceilings.flops > row->cost.bytes / b->ceilings.bytes;
    printf("%-18s %-17s %5lld %9.3f %9.1f %-7s %4.0f%%", row->name, sizes.data,
           (long long)row->calls, 1e3 * seconds,
           (computes ? row->cost.flops : row->cost.bytes) / seconds / 1e9,
           computes ? "GFLOP/s" : "GB/s", 100 * least_seconds(b, row) / seconds);
    if (row->occupancy > 0)
        printf(" %8.0f%%", 100 * row->occupancy);
    putchar('\n');
    free(sizes.data);
}

static void print_table(const bench *b) {
    double least = 0, taken = 0;
    printf("%s; %s\n", b->selection.device->info.name, dp_precision_names[b->precision]);
    printf("ceilings: %.1f GFLOP/s, %.1f GB/s\n", b->ceilings.flops / 1e9, b->ceilings.bytes / 1e9);
    printf("%lld layers of %s, %lld x %lld tokens\n\n", (long long)b->layers, model_names[b->model],
           (long long)b->samples, (long long)b->length);
    printf("%-18s %-17s %5s %9s %9s %-7s %5s%s\n", "operation", "sizes", "calls", "ms", "rate", "",
           "share", b->selection.module ? " occupancy" : "");
    for (const dp_timing_row *row = b->rows; row < b->rows + b->row_count; row++) {
        print_row(b, row);
        least += least_seconds(b, row);
        taken += row->seconds;
    }
    printf("%-42s %9.3f %22.0f%%\n", "all", 1e3 * taken, 100 * least / fmax(taken, 1e-9));
}

static dp_status run_bench(bench *b, dp_group *group, int count, char *const *arguments,
                           dp_error *err) {
    if (group->size > 1)
        return dp_fail(err, DP_BAD_INPUT, "bench ops times one device, so run it without mpirun");
    DP_TRY(read_arguments(b, count, arguments, err));
    DP_TRY(open_device(b, group, err));
    DP_TRY(measure(b, err));
    (b->as_json ? print_json : print_table)(b);
    return dp_output_flush(err);
}

static dp_status run(dp_group *group, int count, char *const *arguments, dp_error *err) {
    bench b = {.layers = 2, .rounds = 5};
    dp_status status = run_bench(&b, group, count, arguments, err);
    dp_device_close(b.selection.device);
    free(b.rows);
    return status;
}

const dp_command dp_bench_ops_command = {"bench ops", usage, .together = run};
