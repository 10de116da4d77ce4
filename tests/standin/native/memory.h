// The device's memory is host memory, so a CPU tensor can be laid over any of its tensors.
#pragma once
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <c10/core/CPUAllocator.h>

#include "streams.h"

inline const c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

struct DeviceAllocator : c10::Allocator {
  static void release(void* address) {
    std::lock_guard held(writes_lock);
    last_writes.erase(address);
    free(address);
  }
  c10::DataPtr allocate(size_t size) override {
    void* address = size ? aligned_alloc(64, (size + 63) / 64 * 64) : nullptr;
    return {address, address, &release, kDevice};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, size_t size) const override { memcpy(to, from, size); }
};

inline DeviceAllocator device_allocator;

inline bool is_on_device(const at::Tensor& tensor) {
  return tensor.defined() && tensor.device().type() == kType;
}

// A CPU tensor with the same memory, which it keeps alive. Resizing it gives it its own.
inline at::Tensor on_host(const at::Tensor& tensor) {
  if (!is_on_device(tensor)) return tensor;
  auto* owner = new c10::Storage(tensor.storage());
  auto disown = [](void* held) { delete static_cast<c10::Storage*>(held); };
  c10::DataPtr data(owner->mutable_data(), owner, disown, c10::kCPU);
  c10::Storage storage({}, owner->nbytes(), std::move(data), c10::GetCPUAllocator(), true);
  at::Tensor alias = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
  alias.unsafeGetTensorImpl()->set_sizes_and_strides(
      tensor.sizes(), tensor.strides(), tensor.storage_offset());
  alias._set_conj(tensor.is_conj());
  alias._set_neg(tensor.is_neg());
  return alias;
}

// Within it, the CPU kernels that do the device's work reach no Python mode.
struct BeneathPython {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::DispatchKeySet(
      {c10::DispatchKey::Python, c10::DispatchKey::PythonTLSSnapshot})};
};

inline void copy_values(const at::Tensor& from, const at::Tensor& to) {
  BeneathPython unseen;
  if (to.numel()) on_host(to).copy_(on_host(from));
}

// A kernel reads an element that is broadcast only once: after that, it is in the cache.
inline int64_t bytes_of(const at::Tensor& tensor) {
  int64_t bytes = tensor.element_size();
  for (int64_t dim = 0; dim < tensor.dim(); dim++) {
    bytes *= tensor.stride(dim) ? tensor.size(dim) : std::min<int64_t>(tensor.size(dim), 1);
  }
  return bytes;
}

inline void kernel_reads(const at::Tensor& tensor) {
  counters.bytes_moved += bytes_of(tensor);
  note_read(tensor.storage().data());
}

inline void kernel_writes(const at::Tensor& tensor) {
  counters.bytes_moved += bytes_of(tensor);
  if (tensor.numel()) note_write(tensor.storage().data());
}
