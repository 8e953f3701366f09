#include "memory.h"

#include <csignal>
#include <cstring>
#include <sys/mman.h>
#include <vector>

#include "races.h"
#include "settings.h"
#include "traffic.h"

namespace gpusim {
namespace {

constexpr size_t reserved = size_t(1) << 40;
// Blocks start this far into a slot, so that they have CUDA's alignment and no more.
constexpr size_t lead = 256;

struct Block {
    char *start, *end;
};

// Each slot of the address range belongs to at most one block, which makes look-ups constant time.
struct Heap {
    char *base = nullptr;
    std::vector<Block> slots;
    int64_t used = 0;
};

Heap *const heaps = new Heap[2];
struct sigaction previous_handler;

Heap &heap(Space space) {
    return heaps[(int)space];
}

const char *name_of(Space space) {
    return space == Space::device ? "device" : "pinned";
}

void explain_segfault(int, siginfo_t *info, void *) {
    if (points_into(Space::device, info->si_addr))
        violation("host code touched device memory");
    sigaction(SIGSEGV, &previous_handler, nullptr); // The access is retried, and faults again.
}

char *reserve(Space space) {
    void *base =
        mmap(nullptr, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (!base || base == MAP_FAILED)
        violation("cannot reserve addresses for %s memory", name_of(space));
    if (space == Space::device) {
        struct sigaction handler = {};
        handler.sa_sigaction = explain_segfault;
        handler.sa_flags = SA_SIGINFO;
        sigaction(SIGSEGV, &handler, &previous_handler);
    }
    return static_cast<char *>(base);
}

// A protection key hides the memory in one instruction. Without one, every page's entry must
// change.
int protection_key() {
    static const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    return key;
}

void protect(Space space, int protection) {
    Heap &h = heap(space);
    int key = space == Space::device ? protection_key() : -1;
    if (h.base && pkey_mprotect(h.base, h.slots.size() * slot_bytes, protection, key) != 0)
        violation("cannot map %s memory", name_of(space));
}

void show_device_memory(bool shown) {
    if (protection_key() >= 0)
        pkey_set(protection_key(), shown ? 0 : PKEY_DISABLE_ACCESS);
    else if (!counts_traffic()) // At full size it would take most of the time.
        protect(Space::device, shown ? PROT_READ | PROT_WRITE : PROT_NONE);
}

size_t slots_for(size_t bytes) {
    return (lead + bytes + lead + slot_bytes - 1) / slot_bytes;
}

size_t slot_of(const Heap &h, const void *address) {
    return ((uintptr_t)address - (uintptr_t)h.base) / slot_bytes;
}

} // namespace

void *allocate(Space space, size_t bytes) {
    Heap &h = heap(space);
    if (space == Space::device && h.used + (int64_t)bytes > settings().memory_bytes)
        return nullptr;
    if (!h.base)
        h.base = reserve(space);
    char *start = h.base + h.slots.size() * slot_bytes + lead;
    h.slots.resize(h.slots.size() + slots_for(bytes), {start, start + bytes});
    h.used += (int64_t)bytes;
    protect(space, PROT_READ | PROT_WRITE);
    DeviceAccess access;
    if (!settings().record_only)
        memset(start, poison, bytes);
    record("alloc", "\"space\":\"%s\",\"address\":%zu,\"bytes\":%zu", name_of(space), (size_t)start,
           bytes);
    return start;
}

void release(Space space, void *block) {
    Heap &h = heap(space);
    if (!points_into(space, block) || h.slots[slot_of(h, block)].start != block)
        violation("freeing %p, which is not a live block of %s memory", block, name_of(space));
    size_t first = slot_of(h, block), bytes = (size_t)(h.slots[first].end - h.slots[first].start);
    for (size_t slot = first; slot < first + slots_for(bytes); slot++) {
        h.slots[slot] = {};
        if (space == Space::device)
            forget_writes(slot);
    }
    madvise(h.base + first * slot_bytes, slots_for(bytes) * slot_bytes, MADV_DONTNEED);
    h.used -= (int64_t)bytes;
    record("free", "\"space\":\"%s\",\"address\":%zu", name_of(space), (size_t)block);
}

int64_t device_bytes_used() {
    return heap(Space::device).used;
}

size_t device_offset(const void *address) {
    return (uintptr_t)address - (uintptr_t)heap(Space::device).base;
}

bool points_into(Space space, const void *address) {
    return slot_of(heap(space), address) < heap(space).slots.size();
}

bool lies_in(Space space, const void *start, size_t bytes) {
    if (!points_into(space, start))
        return false;
    const Block &block = heap(space).slots[slot_of(heap(space), start)];
    return start >= block.start && static_cast<const char *>(start) + bytes <= block.end;
}

void require(Space space, const void *start, size_t bytes, const char *what) {
    if (lies_in(space, start, bytes))
        return;
    if (points_into(space, start))
        violation("%s overruns its %s allocation, or uses a freed one (%zu bytes at %p)", what,
                  name_of(space), bytes, start);
    violation("%s is not %s memory (%p)", what, name_of(space), start);
}

DeviceAccess::DeviceAccess() {
    show_device_memory(true);
}

DeviceAccess::~DeviceAccess() {
    show_device_memory(false);
}

} // namespace gpusim
