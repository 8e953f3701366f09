// Runs a kernel: each thread is a fiber, and barriers and shuffles are where fibers meet. Blocks,
// warps and lanes go in a seeded order, and a warp runs as far ahead of the others as it may.
#pragma once

#include <cuda_runtime_api.h>
#include <vector>

namespace gpusim {

struct Launch {
    const char *name;
    dim3 grid, block;
    size_t shared_bytes;
    void (*run)(const void *closure);
    std::vector<char> closure;
    unsigned sampled_blocks = 0; // If not 0, only this many run, evenly spaced.
};

void run_grid(const Launch &launch);

// The launch that this host thread is running, or null.
const Launch *running_launch();
// Whether the range is the running kernel's own: stack, arguments or a shared array.
bool is_thread_or_block_memory(const void *start, size_t bytes);
bool points_into_shared_memory(const void *address);
bool lies_in_shared_array(const void *start, size_t bytes);

// Waits for the whole warp. `instruction` then runs once, on what each of the 32 lanes has brought.
using WarpInstruction = void (*)(void *const *operands);
void meet_warp(WarpInstruction instruction, void *operands);
// The running thread's place in its block.
unsigned thread_number();

} // namespace gpusim
