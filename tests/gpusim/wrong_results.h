// Plants wrong results in kernels, for the self-check to find.
#pragma once

#include "grid.h"

namespace gpusim {

// Runs the kernel, and then changes the last word that it has changed in each of its tensors.
void run_grid_wrongly(const Launch &launch);
// Flips the sign of a float, or of the second of two 16-bit numbers.
void spoil_word(void *word);

} // namespace gpusim
