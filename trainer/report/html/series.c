#include "trainer/report/html/series.h"

#include <math.h>

static dp_bin merged(dp_bin a, dp_bin b) {
    return (dp_bin){a.step_sum + b.step_sum, a.value_sum + b.value_sum, fmin(a.low, b.low),
                    fmax(a.high, b.high), a.count + b.count};
}

void dp_series_add(dp_series *s, double step, double value) {
    if (!(fabs(value) < 1e100))
        return;
    dp_bin point = {step, value, value, value, 1};
    if (s->count > 0 && s->bins[s->count - 1].count < INT64_C(1) << s->merges) {
        s->bins[s->count - 1] = merged(s->bins[s->count - 1], point);
        return;
    }
    if (s->count == DP_MOST_BINS) {
        for (int i = 0; i < DP_MOST_BINS; i += 2)
            s->bins[i / 2] = merged(s->bins[i], s->bins[i + 1]);
        s->count /= 2;
        s->merges++;
    }
    s->bins[s->count++] = point;
}
