// Device and pinned memory. New memory is poisoned with NaNs, addresses are never reused, and
// device memory is mapped only while the device works.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gpusim {

enum class Space { device, pinned };

constexpr int poison = 0xff;
// Addresses are handed out in slots of this size.
constexpr size_t slot_bytes = size_t(1) << 16;

// Null when the device is full.
void *allocate(Space space, size_t bytes);
void release(Space space, void *block);
int64_t device_bytes_used();
// From the start of the first slot.
size_t device_offset(const void *address);

// Whether the range lies within one live allocation.
bool lies_in(Space space, const void *start, size_t bytes);
// Whether the address is in, or between, the space's allocations.
bool points_into(Space space, const void *address);
// Reports a violation that names `what` unless lies_in.
void require(Space space, const void *start, size_t bytes, const char *what);

// While one exists, device memory can be touched.
struct DeviceAccess {
    DeviceAccess();
    ~DeviceAccess();
    DeviceAccess(const DeviceAccess &) = delete;
    DeviceAccess &operator=(const DeviceAccess &) = delete;
};

} // namespace gpusim
