#include "trainer/data/files/meter.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/units.h"

dp_meter dp_meter_start(const char *activity, int64_t total) {
    double now = dp_now();
    return (dp_meter){activity, total, now, now};
}

void dp_meter_show(dp_meter *meter, int64_t done) {
    double now = dp_now();
    if (done <= 0 || now - meter->shown_at < (dp_log_is_terminal() ? 0.25 : 10))
        return;
    meter->shown_at = now;
    double rate = (double)done / (now - meter->begun_at);
    dp_log_status("%s: %.0f%% of %s, %s/s, %s left", meter->activity,
                  100 * (double)done / (double)meter->total, dp_size_label(meter->total).text,
                  dp_size_label((int64_t)rate).text,
                  dp_duration_label((double)(meter->total - done) / rate).text);
}
