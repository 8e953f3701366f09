#include "trainer/report/goodput.h"

#include <math.h>

#include "common/text.h"
#include "common/units.h"
#include "trainer/report/lines.h"

const char *const dp_use_names[DP_USES] = {"kept steps", "redone steps", "start-up",
                                           "saves",      "validation",   "other"};
static const char *const fields[DP_USES] = {"kept_s",  "redone_s",     "startup_s",
                                            "saves_s", "validation_s", "other_s"};

void dp_goodput_take(dp_goodput *goodput, const json_t *event) {
    const json_t *totals = json_object_get(event, "totals");
    if (totals) {
        goodput->starts = (int64_t)dp_amount(totals, "starts");
        for (int use = 0; use < DP_USES; use++)
            goodput->seconds[use] = dp_amount(totals, fields[use]);
    } else if (dp_event_is(event, "step")) {
        double pause = dp_amount(event, "checkpoint_s");
        goodput->seconds[DP_SPENT_KEPT] += dp_amount(event, "step_s") - pause;
        goodput->seconds[DP_SPENT_SAVING] += pause;
    }
}

dp_goodput dp_goodput_recover(const char *run_dir, int64_t kept_bytes) {
    dp_goodput goodput = {0};
    dp_lines lines;
    if (!dp_lines_open(&lines, run_dir))
        return goodput;
    double kept = 0;
    dp_lines_seek_line_before(&lines, kept_bytes);
    while (dp_lines_next(&lines)) {
        dp_goodput_take(&goodput, lines.event);
        kept = lines.offset < kept_bytes ? goodput.seconds[DP_SPENT_KEPT] : kept;
    }
    dp_lines_close(&lines);
    goodput.seconds[DP_SPENT_REDONE] += fmax(goodput.seconds[DP_SPENT_KEPT] - kept, 0);
    goodput.seconds[DP_SPENT_KEPT] = kept;
    return goodput;
}

json_t *dp_goodput_describe(const dp_goodput *goodput) {
    json_t *totals = json_pack("{s:I}", "starts", (json_int_t)goodput->starts);
    for (int use = 0; use < DP_USES; use++)
        json_object_set_new(totals, fields[use],
                            json_real(round(1e6 * goodput->seconds[use]) / 1e6));
    return totals;
}

double dp_goodput_total(const dp_goodput *goodput) {
    double total = 0;
    for (int use = 0; use < DP_USES; use++)
        total += goodput->seconds[use];
    return total;
}

char *dp_goodput_summary(const dp_goodput *goodput) {
    double total = fmax(dp_goodput_total(goodput), 1e-9);
    dp_text text = {0};
    dp_text_add(&text, "%.0f%% of %s", 100 * goodput->seconds[DP_SPENT_KEPT] / total,
                dp_duration_label(total).text);
    if (goodput->starts > 1)
        dp_text_add(&text, " over %s starts", dp_count_label(goodput->starts).text);
    for (int use = DP_SPENT_REDONE, listed = 0; use < DP_USES; use++) {
        if (goodput->seconds[use] >= 0.005 * total)
            dp_text_add(&text, "%s %s %.0f%%", listed++ ? "," : ";", dp_use_names[use],
                        100 * goodput->seconds[use] / total);
    }
    return text.data;
}
