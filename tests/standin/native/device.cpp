// Registers the stand-in with torch, as its PrivateUse1 device.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>

#include "kernels.h"

namespace at::autocast {
TORCH_API ScalarType get_autocast_dtype(DeviceType);  // its header doubles the time to compile
}

using at::IntArrayRef;
using at::Tensor;
using std::optional;

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  bool isPinnedPtr(const void*) const override { return false; }
  c10::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override {
    return default_generator();
  }
  at::Generator getNewGenerator(c10::DeviceIndex) const override {
    return at::make_generator<DeviceGenerator>();
  }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t size) const override {
    at::native::resize_bytes_cpu(storage.unsafeGetStorageImpl(), size);
  }
};

static Tensor empty(IntArrayRef sizes, optional<at::ScalarType> dtype, optional<at::Layout>,
                    optional<at::Device>, optional<bool>, optional<at::MemoryFormat> format) {
  auto type = c10::dtype_or_default(dtype);
  return at::detail::empty_generic(sizes, &device_allocator, kKeys, type, format);
}

static Tensor empty_strided(IntArrayRef sizes, IntArrayRef strides, optional<at::ScalarType> dtype,
                            optional<at::Layout>, optional<at::Device>, optional<bool>) {
  auto type = c10::dtype_or_default(dtype);
  return at::detail::empty_strided_generic(sizes, strides, &device_allocator, kKeys, type);
}

static const Tensor& resize(const Tensor& tensor, IntArrayRef sizes, optional<at::MemoryFormat>) {
  at::native::resize_impl_cpu_(tensor.unsafeGetTensorImpl(), sizes, std::nullopt);
  return tensor;
}

static void record_stream(Tensor&, c10::Stream) {}

// So that Module.to keeps each Parameter and replaces its data, as it does for CUDA.
static bool can_share_a_parameter(const Tensor& a, const Tensor& b) {
  auto is_dense = [](const Tensor& each) {
    return (each.is_cpu() || is_on_device(each)) && each.layout() == at::kStrided &&
        !each.key_set().has(c10::DispatchKey::Python);
  };
  return is_dense(a) && is_dense(b);
}

static void in_lower_precision(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  c10::impl::ExcludeDispatchKeyGuard once(c10::DispatchKey::AutocastPrivateUse1);
  for (const auto& argument : pop_arguments(op, stack)) {
    stack->push_back(map_tensors(argument, [](const Tensor& tensor) {
      bool is_cast = tensor.scalar_type() == at::kFloat;
      return is_cast ? tensor.to(at::autocast::get_autocast_dtype(kType)) : tensor;
    }));
  }
  op.callBoxed(stack);
}

template <c10::KernelFunction::BoxedKernelFunction* function>
static torch::CppFunction boxed() {
  return torch::CppFunction::makeFromBoxedFunction<function>();
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, m) { m.fallback(boxed<launch>()); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", empty);
  m.impl("empty_strided", empty_strided);
  m.impl("resize_", resize);
  m.impl("_copy_from", copy_from);
  m.impl("_local_scalar_dense", read_scalar);
  m.impl("record_stream", record_stream);
  m.impl("_has_compatible_shallow_copy_type", can_share_a_parameter);

  // Views touch no memory, so the CPU's own code serves.
  m.impl("as_strided", at::native::as_strided_tensorimpl);
  m.impl("view", at::native::view);
  m.impl("_reshape_alias", at::native::_reshape_alias);
  m.impl("unfold", at::native::unfold);
  m.impl("view_as_real", at::native::view_as_real);
  m.impl("view_as_complex", at::native::view_as_complex);
  m.impl("is_set_to", at::native::is_set_to);
  m.impl("set_.source_Tensor", at::native::set_tensor_);
  m.impl("set_.source_Storage", static_cast<Tensor& (*)(Tensor&, at::Storage)>(at::native::set_));
  m.impl("set_.source_Storage_storage_offset", at::native::set_storage_cpu_);

  // torch would refuse these on a new device, or take them apart into many kernels.
  for (auto name : {"convolution", "convolution_backward", "native_layer_norm"}) {
    m.impl(name, boxed<launch>());
  }
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("_has_compatible_shallow_copy_type", can_share_a_parameter);
}

// Above the kernels that torch has for these on this device, since to replace one prints a warning.
TORCH_LIBRARY_IMPL(c10d, AutogradPrivateUse1, m) {
  for (auto name : {"allreduce_", "allreduce_coalesced_", "broadcast_", "allgather_",
                    "_allgather_base_", "allgather_into_tensor_coalesced_", "reduce_scatter_",
                    "_reduce_scatter_base_", "reduce_scatter_tensor_coalesced_", "reduce_",
                    "gather_", "scatter_", "alltoall_base_", "send", "recv_", "barrier"}) {
    m.impl(name, boxed<collective>());
  }
}

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, m) { m.fallback(torch::CppFunction::makeFallthrough()); }

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, m) {
  for (auto name : {"linear", "matmul", "conv2d", "scaled_dot_product_attention"}) {
    m.impl(name, boxed<in_lower_precision>());
  }
}

TORCH_LIBRARY(standin, m) {
  m.def("default_generator", []() -> at::Generator { return default_generator(); });
}

REGISTER_ALLOCATOR(kType, &device_allocator);
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

namespace at {
REGISTER_GRAPH_IMPL(STANDIN, ::Graph)
}

extern "C" void standin_register() { at::RegisterPrivateUse1HooksInterface(new Hooks()); }
extern "C" Counters* standin_counters() { return &counters; }
extern "C" void standin_take_numbers() { take_seed({}); }
