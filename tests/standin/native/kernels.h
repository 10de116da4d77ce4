// Every operator runs its CPU kernel on the device's memory, and is counted as one launch.
#pragma once
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>

#include "generator.h"
#include "graphs.h"

using Values = std::vector<c10::IValue>;

// `value`, with `change` applied to each tensor in it.
template <typename Change>
c10::IValue map_tensors(const c10::IValue& value, const Change& change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList items(value.toList().elementType());
  for (const auto& item : value.toListRef()) items.push_back(map_tensors(item, change));
  return items;
}

inline std::vector<at::Tensor> device_tensors(const Values& values) {
  std::vector<at::Tensor> found;
  for (const auto& value : values) {
    map_tensors(value, [&](const at::Tensor& tensor) {
      if (is_on_device(tensor)) found.push_back(tensor);
      return tensor;
    });
  }
  return found;
}

// The device tensors of one call, and the CPU tensors that its kernel gets in their place.
struct Aliases {
  std::vector<std::pair<at::Tensor, at::Tensor>> pairs;

  c10::IValue to_host(const c10::IValue& value) {
    if (value.isDevice()) return c10::Device(c10::kCPU);
    return map_tensors(value, [&](const at::Tensor& tensor) {
      return pairs.emplace_back(tensor, on_host(tensor)).second;
    });
  }

  // A kernel may resize its `out` argument.
  void follow_resizes() {
    for (auto& [tensor, alias] : pairs) {
      bool moved = alias.storage().data() != tensor.storage().data();
      if (!moved && alias.sizes() == tensor.sizes()) continue;
      at::native::resize_impl_cpu_(tensor.unsafeGetTensorImpl(), alias.sizes(), alias.strides());
      if (moved) copy_values(alias, tensor);
    }
  }

  c10::IValue to_device(const c10::IValue& value) {
    return map_tensors(value, [&](const at::Tensor& result) {
      for (auto& [tensor, alias] : pairs) {
        if (alias.is_same(result)) return tensor;
      }
      at::Tensor made = at::detail::empty_strided_generic(
          result.sizes(), result.strides(), &device_allocator, kKeys, result.scalar_type());
      copy_values(result, made);
      kernel_writes(made);
      return made;
    });
  }
};

inline void call_cpu_kernel(const c10::OperatorHandle& op, Values& values) {
  BeneathPython unseen;
  const auto& parameters = op.schema().arguments();
  bool draws = op.hasTag(at::Tag::nondeterministic_seeded);
  for (size_t i = 0; i < parameters.size(); i++) {
    if (parameters[i].name() == "generator") {
      values[i] = at::detail::createCPUGenerator(take_seed(values[i].toOptional<at::Generator>()));
      draws = false;
    }
  }
  // An operator such as native_dropout takes no generator, and uses the CPU's default one.
  at::Generator host = at::detail::getDefaultCPUGenerator();
  at::Tensor host_state = draws ? host.get_state() : at::Tensor();
  if (draws) host.set_current_seed(take_seed({}));
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &values);
  if (draws) host.set_state(host_state);
}

// The host must learn the size or the value of the result. Indexing waits through its `nonzero`.
inline bool makes_host_wait(const c10::OperatorHandle& op) {
  return op.schema().name() != "aten::index" &&
      (op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::data_dependent_output));
}

inline Values run_kernel(const c10::OperatorHandle& op, const Values& arguments) {
  Aliases aliases;
  Values values, written;
  for (size_t i = 0; i < arguments.size(); i++) {
    const auto& parameter = op.schema().arguments()[i];
    const auto& given = arguments[i];
    bool is_host_array = given.isTensor() && given.toTensor().is_cpu() && given.toTensor().dim();
    TORCH_CHECK(!is_host_array, "Expected all tensors to be on the same device: ", op.schema().name());
    if (parameter.alias_info() && parameter.alias_info()->isWrite()) written.push_back(given);
    if (!parameter.is_out()) std::ranges::for_each(device_tensors({given}), kernel_reads);
    values.push_back(aliases.to_host(given));
  }
  if (Graph::in_capture) {
    for (const auto& tensor : device_tensors(written)) Graph::in_capture->keep_values(tensor);
  }
  counters.launches++;
  if (makes_host_wait(op)) host_waits_for(progress[current_stream]);
  call_cpu_kernel(op, values);
  aliases.follow_resizes();
  std::ranges::for_each(device_tensors(written), kernel_writes);
  for (auto& result : values) result = aliases.to_device(result);
  return values;
}

inline Values pop_arguments(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  return torch::jit::pop(*stack, op.schema().arguments().size());
}

inline void launch(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  Values arguments = pop_arguments(op, stack), results = run_kernel(op, arguments);
  if (Graph::in_capture) {
    Graph::in_capture->kernels.push_back([op, arguments, kept = device_tensors(results)] {
      auto fresh = device_tensors(run_kernel(op, arguments));
      for (size_t i = 0; i < kept.size(); i++) copy_values(fresh[i], kept[i]);
    });
  }
  stack->insert(stack->end(), results.begin(), results.end());
}

// Gloo takes the device's memory for the host's.
inline void collective(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  Aliases aliases;
  Values values = pop_arguments(op, stack);
  for (auto& value : values) value = aliases.to_host(value);
  op.callBoxed(&values);
  for (const auto& result : values) stack->push_back(aliases.to_device(result));
}

// As on CUDA, a blocking copy waits in either direction, and converts its dtype on the host.
// One that does not block converts on the device.
inline at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  if (!to.numel()) return to;
  if (is_on_device(from) && is_on_device(to)) {
    counters.launches++;
    kernel_reads(from);
    kernel_writes(to);
  } else {
    const at::Tensor& host_side = to.is_cpu() ? to : from;
    const at::Tensor& device_side = to.is_cpu() ? from : to;
    int64_t bytes = to.numel() * (non_blocking ? host_side : device_side).element_size();
    (to.is_cpu() ? counters.transfers_to_host : counters.transfers_to_device)++;
    (to.is_cpu() ? counters.bytes_to_host : counters.bytes_to_device) += bytes;
    (to.is_cpu() ? note_read : note_write)(device_side.storage().data());
    if (!non_blocking) host_waits_for(progress[current_stream]);
  }
  if (Graph::in_capture) {
    Graph::in_capture->keep_values(to);
    Graph::in_capture->kernels.push_back([from, to] { copy_from(from, to, true); });
  }
  copy_values(from, to);
  return to;
}

inline at::Scalar read_scalar(const at::Tensor& tensor) {
  counters.transfers_to_host++;
  counters.bytes_to_host += tensor.element_size();
  note_read(tensor.storage().data());
  host_waits_for(progress[current_stream]);
  BeneathPython unseen;
  return on_host(tensor).item();
}
