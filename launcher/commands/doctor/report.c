#include "launcher/commands/doctor/report.h"

#include <stdlib.h>
#include <string.h>

#include "comm/group.h"
#include "launcher/cli/output.h"

enum { MOST_HOSTS_SHOWN = 8 };

static bool agree_in(const json_t *a, const json_t *b, const char *key) {
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

static json_t *find_or_insert(json_t *merged, const json_t *finding) {
    size_t place = json_array_size(merged);
    for (size_t i = 0; i < json_array_size(merged); i++) {
        json_t *known = json_array_get(merged, i);
        if (!agree_in(known, finding, "check"))
            continue;
        if (agree_in(known, finding, "level") && agree_in(known, finding, "message") &&
            agree_in(known, finding, "fix"))
            return known;
        place = i + 1;
    }
    json_t *copy = json_deep_copy(finding);
    json_object_set_new(copy, "hosts", json_array());
    json_array_insert_new(merged, place, copy);
    return copy;
}

static void add_once(json_t *list, const char *text) {
    json_t *item = dp_json_text(text);
    bool is_new = true;
    for (size_t i = 0; i < json_array_size(list); i++)
        is_new &= !json_equal(json_array_get(list, i), item);
    if (is_new)
        json_array_append(list, item);
    json_decref(item);
}

void dp_findings_merge(json_t *merged, const json_t *findings, const char *host) {
    for (size_t i = 0; i < json_array_size(findings); i++) {
        json_t *finding = find_or_insert(merged, json_array_get(findings, i));
        add_once(json_object_get(finding, "hosts"), host);
    }
}

static const char *text_at(const json_t *finding, const char *key) {
    return json_string_value(json_object_get(finding, key));
}

static int count_level(const json_t *merged, dp_level level) {
    int count = 0;
    for (size_t i = 0; i < json_array_size(merged); i++)
        count += strcmp(text_at(json_array_get(merged, i), "level"), dp_level_name(level)) == 0;
    return count;
}

static void add_hosts(dp_text *line, const json_t *hosts) {
    size_t count = json_array_size(hosts);
    for (size_t i = 0; i < count && i < MOST_HOSTS_SHOWN; i++)
        dp_text_add(line, "%s%s", i ? ", " : " [", json_string_value(json_array_get(hosts, i)));
    if (count > MOST_HOSTS_SHOWN)
        dp_text_add(line, " and %zu more", count - MOST_HOSTS_SHOWN);
    dp_text_add(line, "]");
}

static void print_finding(const json_t *finding, size_t host_count) {
    const json_t *hosts = json_object_get(finding, "hosts");
    dp_text line = {0};
    dp_text_add(&line, "%-8s %-11s %s", text_at(finding, "level"), text_at(finding, "check"),
                text_at(finding, "message"));
    if (json_array_size(hosts) < host_count)
        add_hosts(&line, hosts);
    if (text_at(finding, "fix"))
        dp_text_add(&line, "\n%-20s fix: %s", "", text_at(finding, "fix"));
    fprintf(dp_output(), "%s\n", dp_make_printable(line.data));
    free(line.data);
}

/* Each text is a host's name, a newline, and a rank's findings. */
static dp_status print_report(dp_strings *texts, bool as_json, dp_error *err) {
    json_t *merged = json_array(), *hosts = json_array();
    for (int rank = 0; rank < texts->count; rank++) {
        char *rest = texts->items[rank];
        const char *host = strsep(&rest, "\n");
        json_t *findings = json_loads(rest, 0, NULL);
        dp_findings_merge(merged, findings, host);
        add_once(hosts, host);
        json_decref(findings);
    }
    int errors = count_level(merged, DP_ERROR);
    json_t *report = json_pack("{sb si so so}", "can_train", errors == 0, "ranks", texts->count,
                               "hosts", hosts, "findings", merged);
    if (as_json)
        dp_print_json(json_incref(report));
    for (size_t i = 0; !as_json && i < json_array_size(merged); i++)
        print_finding(json_array_get(merged, i), json_array_size(hosts));
    json_decref(report);
    DP_TRY(dp_output_flush(err));
    if (errors)
        return dp_fail(err, DP_FAULT, "training could not start; see the %s above",
                       errors == 1 ? "error" : "errors");
    return DP_OK;
}

dp_status dp_exam_report(const dp_exam *exam, dp_group *group, bool as_json, dp_error *err) {
    char *findings = json_dumps(exam->findings, JSON_COMPACT);
    char *mine = dp_format("%s\n%s", group->host, findings);
    dp_strings texts = {0};
    dp_status status = dp_group_gather_text(group, mine, &texts, err);
    if (status == DP_OK && group->rank == 0)
        status = print_report(&texts, as_json, err);
    dp_strings_free(&texts);
    free(mine);
    free(findings);
    return dp_group_agree(group, status, err);
}
