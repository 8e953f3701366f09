/* model.options, which stay text until a model asks for a type. */
#include <inttypes.h>
#include <string.h>

#include "common/units.h"
#include "trainer/graph/graph.h"

static const json_t *ask(dp_graph *graph, const char *name) {
    dp_strings_add(&graph->asked, dp_copy(name ? name : ""));
    return name ? json_object_get(graph->model_spec.options, name) : NULL;
}

/* A list reads as a text that parses as no type. */
static const char *text_of(const json_t *value) {
    return json_is_string(value) ? json_string_value(value) : "[...]";
}

static bool parse_within(const json_t *value, int64_t least, int64_t most, int64_t *out) {
    return dp_parse_integer(text_of(value), out) && *out >= least && *out <= most;
}

int64_t dp_option_integer(dp_graph *graph, const char *name, int64_t fallback, int64_t least,
                          int64_t most) {
    const json_t *value = ask(graph, name);
    int64_t number = fallback;
    if (!value || parse_within(value, least, most, &number))
        return number;
    dp_refuse(graph, "model.options.%s: expected a whole number from %s to %s, but found '%.200s'",
              name, dp_count_label(least).text, dp_count_label(most).text, text_of(value));
    return fallback;
}

double dp_option_number(dp_graph *graph, const char *name, double fallback, double least,
                        double most) {
    const json_t *value = ask(graph, name);
    double number = fallback;
    if (!value || (dp_parse_number(text_of(value), &number) && number >= least && number <= most))
        return number;
    dp_refuse(graph, "model.options.%s: expected a number from %g to %g, but found '%.200s'", name,
              least, most, text_of(value));
    return fallback;
}

bool dp_option_flag(dp_graph *graph, const char *name, bool fallback) {
    const json_t *value = ask(graph, name);
    bool flag = fallback;
    if (!value || dp_parse_bool(text_of(value), &flag))
        return flag;
    dp_refuse(graph, "model.options.%s: expected true or false, but found '%.200s'", name,
              text_of(value));
    return fallback;
}

const char *dp_option_text(dp_graph *graph, const char *name, const char *fallback) {
    const json_t *value = ask(graph, name);
    if (json_is_array(value))
        dp_refuse(graph, "model.options.%s: expected one value, but found a list", name);
    return json_is_string(value) ? json_string_value(value) : fallback;
}

int dp_option_sizes(dp_graph *graph, const char *name, int64_t *sizes, int capacity) {
    const json_t *value = ask(graph, name);
    if (!value)
        return -1;
    int count = json_is_array(value) ? (int)json_array_size(value) : 1;
    bool is_valid = count <= capacity;
    for (int i = 0; is_valid && i < count; i++)
        is_valid = parse_within(json_is_array(value) ? json_array_get(value, (size_t)i) : value, 1,
                                INT32_MAX, &sizes[i]);
    if (!is_valid)
        dp_refuse(graph, "model.options.%s: expected a list of up to %d positive whole numbers",
                  name, capacity);
    return is_valid ? count : 0;
}

static void check_option(dp_graph *graph, const char *name) {
    const char *nearest = NULL;
    int best = INT32_MAX;
    for (int i = 0; i < graph->asked.count; i++) {
        if (strcmp(name, graph->asked.items[i]) == 0)
            return;
        int distance = dp_edit_distance(name, graph->asked.items[i]);
        nearest = distance < best ? graph->asked.items[i] : nearest;
        best = (int)dp_min(best, distance);
    }
    if (nearest && dp_is_near(name, best))
        dp_refuse(graph, "model.options.%.200s: the model does not read it; did you mean '%s'?",
                  name, nearest);
    dp_refuse(graph, "model.options.%.200s: the model does not read it", name);
}

void dp_graph_check_options(dp_graph *graph) {
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach ((json_t *)graph->model_spec.options, name, value)
        check_option(graph, name);
}
