#include "common/forewarning.h"

#include <math.h>

static _Atomic double forewarning = INFINITY;

void dp_forewarning_set(double seconds) {
    forewarning = seconds;
}

double dp_forewarning(void) {
    return forewarning;
}
