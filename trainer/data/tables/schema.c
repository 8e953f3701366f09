#include "trainer/data/tables/schema.h"

#include <math.h>
#include <stdlib.h>

#include "common/alloc.h"

void dp_schema_free(dp_schema *s) {
    dp_strings_free(&s->columns);
    dp_strings_free(&s->classes);
    free(s->spreads);
    free(s->targets);
    free(s->label);
    *s = (dp_schema){0};
}

static json_t *describe_spreads(const dp_spread *spreads, int64_t count, char *const *names) {
    json_t *list = json_array();
    for (int64_t i = 0; i < count; i++)
        json_array_append_new(list,
                              json_pack("{s:s*, s:f, s:f}", "name", names ? names[i] : NULL, "mean",
                                        spreads[i].mean, "deviation", spreads[i].deviation));
    return list;
}

void dp_schema_describe(const dp_schema *s, json_t *config) {
    if (s->columns.count > 0) {
        json_object_set_new(config, "columns",
                            describe_spreads(s->spreads, s->inputs, s->columns.items));
        json_object_set_new(config, "label", json_string(s->label));
    } else {
        json_object_set_new(config, "bytes", json_boolean(s->has_bytes));
    }
    if (s->task == DP_TASK_REGRESS) {
        json_object_set_new(config, "targets", describe_spreads(s->targets, s->outputs, NULL));
        return;
    }
    json_t *classes = json_array();
    for (int i = 0; i < s->classes.count; i++)
        json_array_append_new(classes, json_string(s->classes.items[i]));
    json_object_set_new(config, "classes", classes);
}

static bool read_spreads(const json_t *list, int64_t count, dp_spread **out, dp_strings *names) {
    if ((int64_t)json_array_size(list) != count)
        return false;
    *out = DP_NEW_ARRAY(dp_spread, count);
    for (int64_t i = 0; i < count; i++) {
        dp_spread *spread = &(*out)[i];
        const char *name = "";
        if (json_unpack(json_array_get(list, (size_t)i), "{s?s, s:F, s:F}", "name", &name, "mean",
                        &spread->mean, "deviation", &spread->deviation) != 0 ||
            spread->deviation <= 0)
            return false;
        if (names)
            dp_strings_add(names, dp_copy(name));
    }
    return true;
}

static bool read_classes(const json_t *list, dp_schema *s) {
    for (size_t i = 0; json_is_string(json_array_get(list, i)); i++)
        dp_strings_add(&s->classes, dp_copy(json_string_value(json_array_get(list, i))));
    return s->classes.count == s->outputs;
}

dp_status dp_schema_read(dp_schema *s, const json_t *config, dp_error *err) {
    const json_t *columns = json_object_get(config, "columns");
    const char *label = json_string_value(json_object_get(config, "label"));
    s->has_bytes = json_is_true(json_object_get(config, "bytes"));
    s->label = dp_copy(label ? label : "");
    if (columns && !read_spreads(columns, s->inputs, &s->spreads, &s->columns))
        return dp_fail(
            err, DP_BAD_INPUT,
            "config.json: columns must have a name, a mean and a deviation for each input");
    if (s->task == DP_TASK_CLASSIFY && !read_classes(json_object_get(config, "classes"), s))
        return dp_fail(err, DP_BAD_INPUT, "config.json: classes must have a name for each output");
    if (s->task == DP_TASK_REGRESS &&
        !read_spreads(json_object_get(config, "targets"), s->outputs, &s->targets, NULL))
        return dp_fail(err, DP_BAD_INPUT,
                       "config.json: targets must have a mean and a deviation for each output");
    return DP_OK;
}

/* Welford's method, which keeps its digits when the mean is far larger than the deviation. */
dp_spread *dp_spreads_measure(const double *values, int64_t width, const int64_t *rows,
                              int64_t count) {
    dp_spread *spreads = DP_NEW_ARRAY(dp_spread, width);
    double *seen = DP_NEW_ARRAY(double, width);
    for (int64_t i = 0; i < count; i++) {
        for (int64_t column = 0; column < width; column++) {
            dp_spread *s = &spreads[column];
            double value = values[rows[i] * width + column], step = value - s->mean;
            if (isnan(value))
                continue;
            s->mean += step / ++seen[column];
            s->deviation += step * (value - s->mean);
        }
    }
    for (int64_t column = 0; column < width; column++) {
        dp_spread *s = &spreads[column];
        s->deviation = s->deviation > 0 ? sqrt(s->deviation / seen[column]) : 1;
        s->mean = seen[column] > 0 ? s->mean : NAN;
    }
    free(seen);
    return spreads;
}
