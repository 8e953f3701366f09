// Finds two blocks of one launch that touch the same byte of device memory, one of them writing.
// Blocks run one after another here, so such a race would otherwise go by the seed, or not show.
#pragma once

#include <cstddef>

namespace gpusim {

void begin_watching_launch();
void begin_watching_block();
// Reports a violation if an earlier block of this launch wrote any of these bytes.
void check_for_race(const void *address, size_t bytes, bool writes);
// For a slot of device memory that was freed.
void forget_writes(size_t slot);

} // namespace gpusim
