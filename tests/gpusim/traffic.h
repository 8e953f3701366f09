// With GPUSIM_TRAFFIC=1 and GPUSIM_RECORD_ONLY=1, counts the bytes that kernels move at full size.
// The GPU then has an H100's multiprocessors, and a few blocks of each launch stand for them all.
//
// The cache is modelled so: the 50 MB of L2 are shared evenly among all the threads that an H100
// can hold. An access is free if its sector of 32 bytes was touched since the block last moved its
// threads' share of bytes; a store, only if the sector is also dirty. A launch starts cold. Warps
// take turns here, so a warp's second reading hits more often than it would on a GPU. The record
// therefore also has the bytes that were asked for, as if there were no cache.
#pragma once

#include <cstddef>

namespace gpusim {

constexpr int h100_multiprocessors = 132, h100_resident_threads = 2048;

bool counts_traffic();
void count_access(const void *address, size_t bytes, bool writes);

} // namespace gpusim
