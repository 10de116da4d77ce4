// Streams and events. All work runs at once, so a missing wait cannot give a wrong value, as it
// would on a GPU. It is counted as a race instead.
#pragma once
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <unordered_map>

#include "counters.h"

inline constexpr auto kType = c10::DeviceType::PrivateUse1;
inline const c10::Device kDevice(kType, 0);
inline constexpr int kStreams = 8;

// For each stream, how many of its writes are known to be complete.
using Progress = std::array<int64_t, kStreams>;

struct Write {
  int stream;
  int64_t number;
};

// Never destroyed, since tensors are still freed as the process ends.
inline auto& last_writes = *new std::unordered_map<const void*, Write>();
inline auto& writes_lock = *new std::mutex();
inline std::array<Progress, kStreams> progress{};
inline thread_local int current_stream = 0;
inline bool capturing = false;

inline void note_write(const void* storage) {
  std::lock_guard held(writes_lock);
  last_writes[storage] = {current_stream, ++progress[current_stream][current_stream]};
}

inline void note_read(const void* storage) {
  std::lock_guard held(writes_lock);
  auto found = last_writes.find(storage);
  if (found != last_writes.end()) {
    counters.races += progress[current_stream][found->second.stream] < found->second.number;
  }
}

inline void catch_up(Progress& behind, const Progress& ahead) {
  for (int stream = 0; stream < kStreams; stream++) {
    behind[stream] = std::max(behind[stream], ahead[stream]);
  }
}

// Whatever the host has waited for is complete for every stream.
inline void host_waits_for(Progress reached) {
  TORCH_CHECK(!capturing, "the host may not wait for the device while a graph is captured");
  counters.waits++;
  for (auto& each : progress) catch_up(each, reached);
}

struct Guard : c10::impl::DeviceGuardImplInterface {
  using Device = c10::Device;
  using Stream = c10::Stream;

  static Stream numbered(int number) { return Stream(Stream::UNSAFE, kDevice, number); }

  c10::DeviceType type() const override { return kType; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  Device getDevice() const override { return kDevice; }
  Device exchangeDevice(Device) const override { return kDevice; }
  void setDevice(Device) const override {}
  void uncheckedSetDevice(Device) const noexcept override {}

  Stream getStream(Device) const override { return numbered(current_stream); }
  Stream getDefaultStream(Device) const override { return numbered(0); }
  Stream getNewStream(Device, int) const override {
    static int made = 0;
    return numbered(1 + made++ % (kStreams - 1));
  }
  Stream exchangeStream(Stream next) const override {
    return numbered(std::exchange(current_stream, next.id()));
  }
  bool queryStream(const Stream&) const override { return true; }
  bool isStreamCapturing(const Stream&) const override { return capturing; }

  // An event is the progress of a stream when it was recorded.
  void record(void** event, const Stream& stream, c10::DeviceIndex, c10::EventFlag) const override {
    if (!*event) *event = new Progress();
    *static_cast<Progress*>(*event) = progress[stream.id()];
  }
  void block(void* event, const Stream& stream) const override {
    if (event) catch_up(progress[stream.id()], *static_cast<Progress*>(event));
  }
  bool queryEvent(void*) const override { return true; }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Progress*>(event);
  }

  void synchronizeEvent(void* event) const override {
    if (event) host_waits_for(*static_cast<Progress*>(event));
  }
  void synchronizeStream(const Stream& stream) const override {
    host_waits_for(progress[stream.id()]);
  }
  void synchronizeDevice(c10::DeviceIndex) const override {
    Progress all{};
    for (const auto& each : progress) catch_up(all, each);
    host_waits_for(all);
  }
};
