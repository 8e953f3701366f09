#include "trainer/report/prometheus.h"

#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/units.h"
#include "trainer/report/lines.h"

static const struct {
    const char *name, *event, *field, *help;
} gauges[] = {
    {"step", "step", "step", "The last finished step."},
    {"last_step", "start", "steps", "The step at which the run ends."},
    {"step_seconds", "step", "step_s", "How long it took."},
    {"loss", "step", "loss", "Its loss."},
    {"learning_rate", "step", "lr", "Its learning rate."},
    {"gradient_norm", "step", "grad_norm", "Its gradient's norm, before clipping."},
    {"loss_scale", "step", "loss_scale", "Its loss scale."},
    {"tokens_per_second", "step", "tokens_per_s", "Its speed over all ranks."},
    {"samples_per_second", "step", "samples_per_s", "Its speed over all ranks."},
    {"mfu_ratio", "step", "mfu", "Its model FLOP/s over the GPUs' peak."},
    {"save_timestamp_seconds", "save", "time", "When the last save began."},
    {"ranks", "start", "ranks", "Processes in the job."},
    {"exit_status", "end", "status", "How the job ended; absent while it runs."},
    {"host_memory_bytes", "system", "host_bytes", "The most that a rank has."},
    {"gpu_memory_bytes", "system", "gpu_bytes", "The most in use on a GPU."},
    {"gpu_utilisation_ratio", "system", "gpu_utilisation", "The lowest of the GPUs'."},
    {"gpu_power_watts", "system", "gpu_watts", "The highest of the GPUs'."},
    {"gpu_temperature_celsius", "system", "gpu_celsius", "The highest of the GPUs'."},
};

/* The collector drops a whole file for one label that is not UTF-8. */
static char *label_for(const char *run_dir) {
    char *path = dp_path_absolute(run_dir);
    json_t *valid = json_string(path);
    dp_text label = {0};
    dp_text_add(&label, "run=\"");
    for (const char *c = path; *c; c++) {
        bool is_escaped = *c == '"' || *c == '\\' || *c == '\n';
        dp_text_add(&label, "%s%c", is_escaped ? "\\" : "",
                    *c == '\n'            ? 'n'
                    : *c & 0x80 && !valid ? '?'
                                          : *c);
    }
    dp_text_add(&label, "\"");
    json_decref(valid);
    free(path);
    return label.data;
}

static void add_heading(dp_text *out, const char *name, const char *help) {
    dp_text_add(out, "# HELP dptrain_%s %s\n# TYPE dptrain_%s gauge\n", name, help, name);
}

static void add_gauge(dp_text *out, const char *name, const char *help, const char *label,
                      double value) {
    add_heading(out, name, help);
    dp_text_add(out, "dptrain_%s{%s} %s\n", name, label,
                isnan(value) ? "NaN" : dp_number_label(value).text);
}

/* The loss, and whatever metrics the objective has. */
static void add_validation(dp_text *out, json_t *event, const char *label) {
    const char *field = NULL;
    json_t *value = NULL;
    json_object_foreach (event, field, value) {
        if (json_is_string(value) || strcmp(field, "step") == 0 || strcmp(field, "samples") == 0)
            continue;
        char *name = dp_format("validation_%s", field);
        add_gauge(out, name, "Of the last validation.", label, dp_field(event, field));
        free(name);
    }
}

dp_status dp_prometheus_write(const char *path, const char *run_dir, const json_t *latest,
                              const dp_goodput *goodput, const dp_diagnosis *diagnosis,
                              dp_error *err) {
    char *label = label_for(run_dir);
    dp_text out = {0};
    for (int i = 0; i < DP_COUNT(gauges); i++) {
        const json_t *event = json_object_get(latest, gauges[i].event);
        if (json_object_get(event, gauges[i].field))
            add_gauge(&out, gauges[i].name, gauges[i].help, label,
                      dp_field(event, gauges[i].field));
    }
    add_validation(&out, json_object_get(latest, "eval"), label);
    add_gauge(&out, "step_timestamp_seconds",
              "When the last step finished, or else the first one began.", label,
              fmax(dp_field(json_object_get(latest, "step"), "time"),
                   dp_field(json_object_get(latest, "start"), "time")));
    add_gauge(&out, "starts", "How often the run was started.", label, (double)goodput->starts);
    add_gauge(&out, "goodput_ratio", "The share of all starts' time in kept steps.", label,
              goodput->seconds[DP_SPENT_KEPT] / fmax(dp_goodput_total(goodput), 1e-9));
    add_heading(&out, "diagnosis", "1 while the run has that problem.");
    for (const dp_problem *a = diagnosis->at; a < diagnosis->at + DP_PROBLEM_KINDS; a++)
        dp_text_add(&out, "dptrain_diagnosis{%s,problem=\"%s\"} %d\n", label, a->name,
                    a->text[0] != '\0');
    dp_status status = dp_file_replace(path, out.data, err);
    free(out.data);
    free(label);
    return status;
}
