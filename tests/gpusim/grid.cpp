#include "grid.h"

#include <algorithm>
#include <gpusim_kernel.h>
#include <numeric>

#include "fiber.h"
#include "instructions.h"
#include "memory.h"
#include "races.h"
#include "settings.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace gpusim {
namespace {

constexpr unsigned warp_size = 32;
constexpr size_t most_static_shared = size_t{48} * 1024, shared_gap = 1024;

enum class State { ready, at_warp_instruction, at_barrier, finished };

struct Thread {
    Context context;
    uint3 index;
    State state;
    int barrier_line;
    WarpInstruction instruction;
    void *operands;
};

struct SharedArray {
    const void *site;
    char *start;
    size_t bytes;
};

alignas(128) char shared_pool[8 * most_static_shared];
Thread threads[most_threads];
Thread *current;
Context scheduler;
std::vector<SharedArray> shared_arrays;

void pause(State state) {
    current->state = state;
    switch_to(current->context, scheduler);
}

void thread_main() {
    running->run(running->closure.data());
    finish_thread();
    pause(State::finished);
}

// Visits 0..count-1 in a seeded order: from any start, in steps that are coprime to the count.
template <typename Visit>
void in_seeded_order(uint64_t count, Visit visit) {
    if (count == 0)
        return;
    uint64_t at = random_below(UINT32_MAX) % count, step = random_below(UINT32_MAX) % count + 1;
    while (std::gcd(step, count) != 1)
        step++;
    for (uint64_t i = 0; i < count; i++, at = (at + step) % count)
        visit(at);
}

void resume(Thread &thread) {
    current = &thread;
    threadIdx = thread.index;
    switch_to(scheduler, thread.context);
}

// Until every lane has finished or reached a barrier.
void run_warp(Thread *lanes, unsigned count) {
    for (;;) {
        unsigned flip = random_below(warp_size), shuffling = 0;
        for (unsigned turn = 0; turn < warp_size; turn++) {
            Thread &lane = lanes[turn ^ flip];
            if ((turn ^ flip) < count && lane.state == State::ready) {
                resume(lane);
                shuffling += lane.state == State::at_warp_instruction;
            }
        }
        if (shuffling == 0)
            return;
        void *operands[warp_size];
        for (unsigned lane = 0; lane < warp_size; lane++) {
            if (shuffling != warp_size || lanes[lane].instruction != lanes[0].instruction)
                violation(
                    "%s: only %u lanes of a warp reached a shuffle, or not the same instruction",
                    running->name, shuffling);
            operands[lane] = lanes[lane].operands;
            lanes[lane].state = State::ready;
        }
        lanes[0].instruction(operands);
    }
}

// False when all threads have finished.
bool release_barrier(unsigned count) {
    int line = 0;
    for (Thread *thread = threads; thread < threads + count; thread++) {
        if (thread->state != State::at_barrier)
            continue;
        if (line && line != thread->barrier_line)
            violation("%s: threads wait at different barriers, on lines %d and %d", running->name,
                      line, thread->barrier_line);
        line = thread->barrier_line;
        thread->state = State::ready;
    }
    return line != 0;
}

uint3 coordinates(uint64_t index, dim3 size) {
    return {unsigned(index % size.x), unsigned(index / size.x % size.y),
            unsigned(index / size.x / size.y)};
}

void run_block(unsigned count) {
    shared_arrays.clear();
    if (running->shared_bytes)
        shared_arrays.push_back({nullptr, dynamic_shared(), running->shared_bytes});
    memset(dynamic_shared(), poison, running->shared_bytes);
    for (unsigned i = 0; i < count; i++) {
        threads[i].state = State::ready;
        prepare(threads[i].context, stacks + i * stack_bytes, stack_bytes, thread_main);
    }
    do {
        in_seeded_order((count + warp_size - 1) / warp_size, [count](uint64_t warp) {
            run_warp(threads + warp * warp_size,
                     std::min(warp_size, count - unsigned(warp) * warp_size));
        });
    } while (release_barrier(count));
}

} // namespace

void run_grid(const Launch &launch) {
    unsigned count = launch.block.x * launch.block.y * launch.block.z;
    for (unsigned i = 0; i < count; i++)
        threads[i].index = coordinates(i, launch.block);
    gridDim = launch.grid;
    blockDim = launch.block;
    running = &launch;
    begin_watching_launch();
    auto run = [count](uint64_t block) {
        blockIdx = coordinates(block, gridDim);
        begin_watching_block();
        run_block(count);
    };
    uint64_t blocks = uint64_t(gridDim.x) * gridDim.y * gridDim.z, samples = launch.sampled_blocks;
    for (uint64_t i = 0; i < samples; i++)
        run((2 * i + 1) * blocks / (2 * samples));
    if (!samples)
        in_seeded_order(blocks, run);
    finish_grid();
    running = nullptr;
}

bool lies_in_shared_array(const void *start, size_t bytes) {
    return std::any_of(shared_arrays.begin(), shared_arrays.end(), [&](const SharedArray &array) {
        return within(start, bytes, array.start, array.bytes);
    });
}

bool points_into_shared_memory(const void *address) {
    return within(address, 1, shared_pool, sizeof shared_pool);
}

char *dynamic_shared() {
    return shared_pool + shared_gap;
}

void *shared_array(const void *site, size_t bytes) {
    char *start = shared_pool + shared_gap;
    size_t total = bytes;
    for (const SharedArray &array : shared_arrays) {
        if (array.site == site)
            return array.start;
        start = array.start + (array.bytes + 15) / 16 * 16 + shared_gap;
        total += array.site ? array.bytes : 0;
    }
    if (total > most_static_shared)
        violation("%s declares %zu bytes of shared memory; the limit is 48 KiB", running->name,
                  total);
    shared_arrays.push_back({site, start, bytes});
    return memset(start, poison, bytes);
}

void block_barrier(int line) {
    static const bool ignored = fault("no-barrier");
    current->barrier_line = line;
    if (!ignored)
        pause(State::at_barrier);
}

void meet_warp(WarpInstruction instruction, void *operands) {
    current->instruction = instruction;
    current->operands = operands;
    pause(State::at_warp_instruction);
}

unsigned thread_number() {
    return unsigned(current - threads);
}

} // namespace gpusim
