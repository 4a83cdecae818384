#pragma once

#include <cstddef>

#if defined(__SANITIZE_ADDRESS__)
#define STEPGRAD_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define STEPGRAD_ASAN
#endif
#endif

#ifdef STEPGRAD_ASAN
#include <sanitizer/asan_interface.h>
#endif

// Memory that is handed out in parts tells AddressSanitizer which of them may be touched.
namespace stepgrad::detail {

#ifdef STEPGRAD_ASAN
constexpr bool kAddressSanitizer = true;
inline void poison(const void* at, size_t bytes) { __asan_poison_memory_region(at, bytes); }
inline void unpoison(const void* at, size_t bytes) { __asan_unpoison_memory_region(at, bytes); }
#else
constexpr bool kAddressSanitizer = false;
inline void poison(const void* /*at*/, size_t /*bytes*/) {}
inline void unpoison(const void* /*at*/, size_t /*bytes*/) {}
#endif

}  // namespace stepgrad::detail
