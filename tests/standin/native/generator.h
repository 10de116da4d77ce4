// A generator that is a seed and an offset, as CUDA's is. Every draw adds the same to the offset.
#pragma once
#include <ATen/CPUGeneratorImpl.h>

#include <random>

#include "memory.h"

struct DeviceGenerator : c10::GeneratorImpl {
  struct State {
    uint64_t seed = c10::default_rng_seed_val;
    uint64_t offset = 0;
  } state;

  DeviceGenerator() : GeneratorImpl(kDevice, kKeys) {}

  void set_current_seed(uint64_t seed) override { state = {seed, 0}; }
  uint64_t current_seed() const override { return state.seed; }
  void set_offset(uint64_t offset) override { state.offset = offset; }
  uint64_t get_offset() const override { return state.offset; }
  uint64_t seed() override {
    std::random_device entropy;
    set_current_seed(uint64_t(entropy()) << 20 ^ entropy());
    return state.seed;
  }
  void set_state(const c10::TensorImpl& bytes) override {
    TORCH_CHECK(bytes.numel() == sizeof state, "RNG state is wrong size");
    memcpy(&state, bytes.data(), sizeof state);
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    TORCH_CHECK(!capturing, "a generator may not be read while a graph is captured");
    auto bytes = at::detail::empty_cpu({sizeof state}, at::kByte);
    memcpy(bytes.data_ptr(), &state, sizeof state);
    return bytes.getIntrusivePtr();
  }
  DeviceGenerator* clone_impl() const override {
    auto* copy = new DeviceGenerator();
    copy->state = state;
    return copy;
  }

  // The seed of the CPU generator that makes one draw. A captured draw takes its numbers later.
  uint64_t take() {
    uint64_t mixed = std::mt19937_64(state.seed * 0x9E3779B97F4A7C15 + state.offset)();
    state.offset += capturing ? 0 : 4;
    return mixed;
  }
};

inline const at::Generator& default_generator() {
  static const auto* generator = [] {
    auto* made = new at::Generator(at::make_generator<DeviceGenerator>());
    made->seed();
    return made;
  }();
  return *generator;
}

inline uint64_t take_seed(const std::optional<at::Generator>& given) {
  at::Generator generator = given && given->defined() ? *given : default_generator();
  TORCH_CHECK(generator.device().type() == kType, "Expected a 'standin' device type for generator");
  return generator.get<DeviceGenerator>()->take();
}
