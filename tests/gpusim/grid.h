// Runs a kernel: each thread is a fiber, and barriers and shuffles are where fibers meet. Blocks,
// warps and lanes go in a seeded order, and a warp runs as far ahead of the others as it may.
#pragma once

#include <cstdint>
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

// What follows is asked at every load and store of a kernel, so it is inline.

constexpr unsigned most_threads = 1024;
// Not a power of two, or the tops of all stacks would compete for the same cache lines.
constexpr size_t stack_bytes = 32 * 1024 + 320;
alignas(64) inline char stacks[most_threads * stack_bytes];
inline __thread const Launch *running __attribute__((tls_model("initial-exec")));

inline bool within(const void *start, size_t bytes, const void *region, size_t region_bytes) {
    size_t offset = (uintptr_t)start - (uintptr_t)region;
    return offset < region_bytes && offset + bytes <= region_bytes;
}

// The launch that this host thread is running, or null.
inline const Launch *running_launch() {
    return running;
}

// Whether the range lies in a fiber's stack, or in the running kernel's arguments.
inline bool is_thread_memory(const void *start, size_t bytes) {
    return within(start, bytes, stacks, sizeof stacks) ||
           within(start, bytes, running->closure.data(), running->closure.size());
}

bool points_into_shared_memory(const void *address);
bool lies_in_shared_array(const void *start, size_t bytes);

// Waits for the whole warp. `instruction` then runs once, on what each of the 32 lanes has brought.
using WarpInstruction = void (*)(void *const *operands);
void meet_warp(WarpInstruction instruction, void *operands);
// The running thread's place in its block.
unsigned thread_number();

} // namespace gpusim
