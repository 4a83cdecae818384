#pragma once

#include "core/pool.hpp"

namespace stepgrad::detail::kernels {

/// Uninitialized memory for a local variable. Each thread keeps a few blocks of its own, which stay
/// in its core's cache; one from the pool would as often lie in another's.
class ScratchBytes {
 public:
  explicit ScratchBytes(size_t bytes);
  ScratchBytes(const ScratchBytes&) = delete;
  ScratchBytes& operator=(const ScratchBytes&) = delete;
  ~ScratchBytes();

 protected:
  std::byte* bytes_ = nullptr;

 private:
  Buffer large_;
};

template <class T>
class Scratch : private ScratchBytes {
 public:
  explicit Scratch(int64_t count) : ScratchBytes(count * sizeof(T)) {}
  T* data() const { return reinterpret_cast<T*>(bytes_); }
};

}  // namespace stepgrad::detail::kernels
