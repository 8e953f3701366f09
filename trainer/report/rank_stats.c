#include "trainer/report/rank_stats.h"

static double computing(const dp_rank_stats *v) {
    return v->times.seconds[DP_PHASE_FORWARD] + v->times.seconds[DP_PHASE_BACKWARD];
}

static double until_sums(const dp_rank_stats *v) {
    return v->times.seconds[DP_PHASE_DATA] + v->times.seconds[DP_PHASE_COPY] + computing(v);
}

dp_slowest dp_rank_stats_slowest(const dp_rank_stats *all, int ranks) {
    int slowest = 0;
    double total = 0;
    for (int rank = 0; rank < ranks; rank++) {
        slowest = until_sums(&all[rank]) > until_sums(&all[slowest]) ? rank : slowest;
        total += computing(&all[rank]);
    }
    double own = computing(&all[slowest]);
    return (dp_slowest){slowest, ranks > 1 ? fmax(own - (total - own) / (ranks - 1), 0) : 0};
}

static void add_known(json_t *line, const char *field, double value) {
    if (!isnan(value))
        json_object_set_new(line, field,
                            value == floor(value) ? json_integer((json_int_t)value)
                                                  : json_real(value));
}

void dp_rank_stats_describe(const dp_rank_stats *all, int ranks, json_t *line) {
    static const char *const throttles[] = {"none", "power", "thermal", "hardware"};
    dp_rank_stats worst = all[0];
    int throttled = 0;
    for (int rank = 1; rank < ranks; rank++) {
        const dp_readings *gpu = &all[rank].gpu;
        throttled = gpu->throttle > fmax(worst.gpu.throttle, 0) ? rank : throttled;
        worst.host_bytes = fmax(worst.host_bytes, all[rank].host_bytes);
        worst.gpu = (dp_readings){
            fmax(worst.gpu.bytes, gpu->bytes), fmin(worst.gpu.utilisation, gpu->utilisation),
            fmax(worst.gpu.watts, gpu->watts), fmax(worst.gpu.celsius, gpu->celsius),
            fmax(worst.gpu.throttle, gpu->throttle)};
    }
    add_known(line, "host_bytes", worst.host_bytes);
    add_known(line, "gpu_bytes", worst.gpu.bytes);
    add_known(line, "gpu_utilisation", worst.gpu.utilisation);
    add_known(line, "gpu_watts", worst.gpu.watts);
    add_known(line, "gpu_celsius", worst.gpu.celsius);
    if (!isnan(worst.gpu.throttle))
        json_object_set_new(line, "gpu_throttle", json_string(throttles[(int)worst.gpu.throttle]));
    if (worst.gpu.throttle > 0)
        add_known(line, "throttled_rank", throttled);
}
