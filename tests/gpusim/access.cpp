// Checks every load and store that a kernel makes. Kernels are compiled with
// -fsanitize=thread,alignment only so that the compiler calls these hooks; no sanitizer's runtime
// is linked.
#include <gpusim_kernel.h>

#include "grid.h"
#include "memory.h"
#include "races.h"
#include "settings.h"
#include "traffic.h"

namespace {

using namespace gpusim;

template <typename T>
bool is_part_of(const T &object, const void *address) {
    return (uintptr_t)address - (uintptr_t)&object < sizeof object;
}

// They are the only host variables that a kernel may read.
bool is_coordinate(const void *address) {
    return is_part_of(threadIdx, address) || is_part_of(blockIdx, address) ||
           is_part_of(blockDim, address) || is_part_of(gridDim, address);
}

[[gnu::noinline]] void check_beyond_thread(const void *address, size_t bytes, bool writes) {
    const Launch *launch = running_launch();
    if (points_into(Space::device, address)) {
        require(Space::device, address, bytes, launch->name);
        if (launch->sampled_blocks)
            return count_access(address, bytes, writes);
        return check_for_race(address, bytes, writes);
    }
    if (lies_in_shared_array(address, bytes))
        return;
    if (points_into(Space::pinned, address))
        return require(Space::pinned, address, bytes, launch->name);
    if (points_into_shared_memory(address))
        violation("%s overruns a shared array", launch->name);
    violation("%s touches pageable memory (%p)", launch->name, address);
}

// Most accesses are of the thread's own memory, and end here without another call.
[[gnu::always_inline]] inline void check(const void *address, size_t bytes, bool writes) {
    if (running_launch() && !is_thread_memory(address, bytes) &&
        (writes || !is_coordinate(address)))
        check_beyond_thread(address, bytes, writes);
}

} // namespace

#define HOOK(name, bytes, writes)                                                                  \
    void __tsan_##name##bytes(void *address) {                                                     \
        check(address, bytes, writes);                                                             \
    }
#define HOOKS(name, writes)                                                                        \
    HOOK(name, 2, writes) HOOK(name, 4, writes) HOOK(name, 8, writes) HOOK(name, 16, writes)

extern "C" {

HOOK(read, 1, false)
HOOK(write, 1, true)
HOOKS(read, false)
HOOKS(write, true)
HOOKS(unaligned_read, false)
HOOKS(unaligned_write, true)

void __tsan_read_range(void *address, size_t bytes) {
    check(address, bytes, false);
}

void __tsan_write_range(void *address, size_t bytes) {
    check(address, bytes, true);
}

void __tsan_init() {
}

void __tsan_func_entry(void *) {
}

void __tsan_func_exit(void *) {
}

void __ubsan_handle_type_mismatch_v1(void *, void *address) {
    violation("%s makes a misaligned access (%p)",
              running_launch() ? running_launch()->name : "host code", address);
}
}
