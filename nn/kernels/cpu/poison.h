#pragma once

// These do nothing unless AddressSanitizer is on, which then sees through the cache.
#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) static_cast<void>(size)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) static_cast<void>(size)
#endif
