#include "trainer/report/ledger.h"

#include <math.h>

#include "common/text.h"
#include "common/units.h"
#include "trainer/report/lines.h"

const char *const dp_use_names[DP_USES] = {"kept steps", "redone steps", "start-up",
                                           "saves",      "validation",   "other"};
static const char *const fields[DP_USES] = {"kept_s",  "redone_s",     "startup_s",
                                            "saves_s", "validation_s", "other_s"};

void dp_ledger_take(dp_ledger *ledger, const json_t *event) {
    const json_t *totals = json_object_get(event, "totals");
    if (totals) {
        ledger->starts = (int64_t)dp_amount(totals, "starts");
        for (int use = 0; use < DP_USES; use++)
            ledger->seconds[use] = dp_amount(totals, fields[use]);
    } else if (dp_event_is(event, "step")) {
        double pause = dp_amount(event, "checkpoint_s");
        ledger->seconds[DP_SPENT_KEPT] += dp_amount(event, "step_s") - pause;
        ledger->seconds[DP_SPENT_SAVING] += pause;
    }
}

dp_ledger dp_ledger_recover(const char *run_dir, int64_t kept_bytes) {
    dp_ledger ledger = {0};
    dp_lines lines;
    if (!dp_lines_open(&lines, run_dir))
        return ledger;
    double kept = 0;
    dp_lines_seek_line_before(&lines, kept_bytes);
    while (dp_lines_next(&lines)) {
        dp_ledger_take(&ledger, lines.event);
        kept = lines.offset < kept_bytes ? ledger.seconds[DP_SPENT_KEPT] : kept;
    }
    dp_lines_close(&lines);
    ledger.seconds[DP_SPENT_REDONE] += fmax(ledger.seconds[DP_SPENT_KEPT] - kept, 0);
    ledger.seconds[DP_SPENT_KEPT] = kept;
    return ledger;
}

json_t *dp_ledger_describe(const dp_ledger *ledger) {
    json_t *totals = json_pack("{s:I}", "starts", (json_int_t)ledger->starts);
    for (int use = 0; use < DP_USES; use++)
        json_object_set_new(totals, fields[use],
                            json_real(round(1e6 * ledger->seconds[use]) / 1e6));
    return totals;
}

double dp_ledger_total(const dp_ledger *ledger) {
    double total = 0;
    for (int use = 0; use < DP_USES; use++)
        total += ledger->seconds[use];
    return total;
}

char *dp_ledger_summary(const dp_ledger *ledger) {
    double total = fmax(dp_ledger_total(ledger), 1e-9);
    dp_text text = {0};
    dp_text_add(&text, "%.0f%% of %s", 100 * ledger->seconds[DP_SPENT_KEPT] / total,
                dp_duration_label(total).text);
    if (ledger->starts > 1)
        dp_text_add(&text, " over %s starts", dp_count_label(ledger->starts).text);
    for (int use = DP_SPENT_REDONE, listed = 0; use < DP_USES; use++) {
        if (ledger->seconds[use] >= 0.005 * total)
            dp_text_add(&text, "%s %s %.0f%%", listed++ ? "," : ";", dp_use_names[use],
                        100 * ledger->seconds[use] / total);
    }
    return text.data;
}
