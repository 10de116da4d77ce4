// torch.accelerator.Graph. Captured kernels do run, since that gives their outputs a shape, but
// what they overwrote is put back when the capture ends.
#pragma once
#include <ATen/core/GraphImplInterface.h>

#include <functional>

#include "memory.h"

struct Graph : at::GraphImplInterface {
  static inline Graph* in_capture = nullptr;
  std::vector<std::function<void()>> kernels;
  std::vector<std::pair<at::Tensor, at::Tensor>> overwritten;  // each with its earlier values

  explicit Graph(const at::GraphImplArgs&) {}

  void keep_values(const at::Tensor& tensor) {
    BeneathPython unseen;
    overwritten.emplace_back(on_host(tensor), on_host(tensor).clone());
  }

  void capture_begin(c10::MempoolId_t, at::GraphCaptureMode) override {
    in_capture = this;
    capturing = true;
  }
  void capture_end() override {
    in_capture = nullptr;
    capturing = false;
    for (; !overwritten.empty(); overwritten.pop_back()) {
      copy_values(overwritten.back().second, overwritten.back().first);
    }
  }
  void replay() override {
    c10::impl::ExcludeDispatchKeyGuard no_autograd(c10::autograd_dispatch_keyset);
    for (const auto& kernel : kernels) kernel();
  }
  void reset() override { kernels.clear(); }
  void instantiate() override {}
  c10::MempoolId_t pool() const override { return {0, 0}; }
  void enable_debug_mode() override {}
  void debug_dump(const std::string&) override {}
};
