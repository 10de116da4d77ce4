// What the device has been asked to do. standin.py reads these fields in this order.
#pragma once
#include <cstdint>

struct Counters {
  int64_t launches;             // kernels, and copies within the device
  int64_t bytes_moved;          // that those read and wrote
  int64_t waits;                // times that the host waited for the device
  int64_t transfers_to_host;
  int64_t bytes_to_host;
  int64_t transfers_to_device;
  int64_t bytes_to_device;
  int64_t races;                // reads of what another stream wrote, with no wait for that stream
};

inline Counters counters{};
