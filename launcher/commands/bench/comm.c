/* dptrain bench comm. */
#include <inttypes.h>
#include <math.h>

#include "common/log.h"
#include "common/stop.h"
#include "common/units.h"
#include "launcher/cli/command.h"
#include "launcher/cli/flags.h"
#include "launcher/cli/output.h"
#include "launcher/commands/bench/all_reduce.h"
#include "launcher/job/share_config.h"
#include "launcher/placement/cores.h"

static const char usage[] =
    "Usage: mpirun -np N dptrain bench comm [OPTION ...] [CONFIG] [key=value ...]\n"
    "\n"
    "Times all-reduces of FP32 numbers over a sweep of sizes, and checks the sums. It takes the\n"
    "device, the back end and the NCCL settings from CONFIG, which needs no model or data.\n"
    "\n"
    "  --min-size SIZE  the first size (1KiB)\n"
    "  --max-size SIZE  the last (256MiB)\n"
    "  --factor N       from one size to the next (2)\n"
    "  --iterations N   timed all-reduces of each size (20)\n"
    "  --warmup N       untimed ones before those (5)\n"
    "  --json           print one JSON object instead of a table\n"
    "\n"
    "Exit status: 0 every sum was right; 1 one was not, or a fault; 2 bad usage or config.\n";

typedef struct {
    int64_t least_bytes, most_bytes, factor, iterations, warmups;
    bool json;
    dp_strings config_words;
    dp_config config;
    dp_selection selection;
    dp_all_reduce_bench bench;
    json_t *results;
} sweep;

static dp_status parse(sweep *s, int ranks, int count, char *const *arguments, dp_error *err) {
    const int64_t largest = 4 * DP_GIB; /* MPI counts elements in an int. */
    const dp_flag flags[] = {
        {"--min-size", .size = &s->least_bytes, .least = sizeof(float), .most = largest},
        {"--max-size", .size = &s->most_bytes, .least = sizeof(float), .most = largest},
        {"--factor", .number = &s->factor, .least = 2, .most = 1024},
        {"--iterations", .number = &s->iterations, .least = 1, .most = 1000000},
        {"--warmup", .number = &s->warmups, .least = 0, .most = 1000000},
        {"--json", .is_given = &s->json},
        {0},
    };
    DP_TRY(dp_flags_parse(flags, count, arguments, &s->config_words, err));
    DP_TRY(dp_flags_refuse_rest(&s->config_words, "bench comm", err));
    if (!s->most_bytes)
        s->most_bytes = dp_max(s->least_bytes, 256 * DP_MIB);
    if (!s->least_bytes)
        s->least_bytes = dp_min(s->most_bytes, DP_KIB);
    if (s->least_bytes > s->most_bytes)
        return dp_fail(err, DP_BAD_INPUT, "--min-size is above --max-size");
    if (ranks < 2)
        return dp_fail(err, DP_BAD_INPUT,
                       "a sum needs two ranks or more: mpirun -np 8 dptrain bench comm");
    return DP_OK;
}

static dp_status prepare(sweep *s, dp_group *group, dp_error *err) {
    dp_config *config = &s->config;
    DP_TRY(dp_job_config_read_partial(group, s->config_words.count, s->config_words.items, config,
                                      err));
    DP_TRY(dp_job_config_apply_for_training(group, config, err));
    dp_output_reserve();
    dp_group_set_timeout(group, config->comm.timeout);
    dp_device_request request = {
        .choice = config->run.device, .place = group->node_rank, .system_root = ""};
    DP_TRY(dp_take_cores(group, request.choice, 1, &request.threads, err));
    DP_TRY(dp_group_agree(group, dp_device_select(&request, &s->selection, err), err));
    return dp_all_reduce_bench_open(&s->bench, group, &s->selection, config->comm.backend,
                                    s->most_bytes, err);
}

static void print_heading(const sweep *s, const dp_group *group) {
    const dp_strings *settings = dp_nccl_exported_lines();
    dp_log_info("%d ranks on %s, summing over %s", group->size, s->selection.device->info.name,
                dp_reducer_transport(s->bench.reducer));
    for (int i = 0; i < settings->count; i++)
        dp_log_info("%s", settings->items[i]);
    if (!s->json && group->rank == 0)
        fprintf(dp_output(), "%12s %14s %15s %10s %7s\n", "size", "time (us)", "algorithm GB/s",
                "bus GB/s", "wrong");
}

/* In a ring each rank sends and receives 2 (N - 1) / N times the size. So the bus bandwidth can be
 * held against a link's, whatever the number of ranks. */
static void report(sweep *s, int ranks, const dp_all_reduce_result *r) {
    double algorithm = 1e-9 * (double)r->bytes / fmax(r->seconds, 1e-9);
    double bus = algorithm * 2 * (ranks - 1) / ranks;
    json_array_append_new(s->results,
                          json_pack("{sI sf sf sf sI}", "bytes", (json_int_t)r->bytes, "time_s",
                                    r->seconds, "algorithm_gb_per_s", algorithm, "bus_gb_per_s",
                                    bus, "wrong", (json_int_t)r->wrong));
    if (!s->json)
        fprintf(dp_output(), "%12s %14.1f %15.3f %10.3f %7" PRId64 "\n",
                dp_size_label(r->bytes).text, 1e6 * r->seconds, algorithm, bus, r->wrong);
}

static void print_json(const sweep *s, const dp_group *group) {
    json_t *all = json_pack("{si so ss sI sO}", "ranks", group->size, "device",
                            dp_json_text(s->selection.device->info.name), "transport",
                            dp_reducer_transport(s->bench.reducer), "iterations",
                            (json_int_t)s->iterations, "results", s->results);
    dp_print_json(all);
}

static dp_status go_on(dp_group *group, dp_error *err) {
    dp_status stop = dp_stop_requested();
    return dp_group_agree(group, stop ? dp_fail(err, stop, "stopped") : dp_output_flush(err), err);
}

static dp_status measure_all(sweep *s, dp_group *group, dp_error *err) {
    int64_t wrong = 0;
    print_heading(s, group);
    for (int64_t bytes = s->least_bytes; bytes <= s->most_bytes; bytes *= s->factor) {
        dp_all_reduce_result result;
        DP_TRY(go_on(group, err));
        DP_TRY(dp_all_reduce_measure(&s->bench, bytes, s->warmups, s->iterations, &result, err));
        wrong += result.wrong;
        if (group->rank == 0)
            report(s, group->size, &result);
    }
    if (s->json && group->rank == 0)
        print_json(s, group);
    DP_TRY(dp_group_agree(group, dp_output_flush(err), err));
    if (wrong)
        return dp_fail(err, DP_FAULT,
                       "%s elements of the sums were wrong, so do not train like this; try without "
                       "NCCL_PROTO, then with nccl.p2p_disable=true, and run dptrain doctor",
                       dp_count_label(wrong).text);
    return DP_OK;
}

static dp_status run(dp_group *group, int count, char *const *arguments, dp_error *err) {
    sweep s = {.factor = 2, .iterations = 20, .warmups = 5, .results = json_array()};
    dp_status status = dp_group_agree(group, parse(&s, group->size, count, arguments, err), err);
    if (status == DP_OK)
        status = prepare(&s, group, err);
    if (status == DP_OK)
        status = measure_all(&s, group, err);
    if (group->broken)
        return status; /* The device may be stuck. */
    dp_all_reduce_bench_close(&s.bench);
    dp_device_close(s.selection.device);
    dp_config_free(&s.config);
    dp_strings_free(&s.config_words);
    json_decref(s.results);
    return status;
}

const dp_command dp_bench_comm_command = {"bench comm", usage, .together = run};
