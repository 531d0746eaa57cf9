// How an exported function enters the driver. No entry point calls another, because UCX patches
// some of them and tests count them all.
//
// Each file here begins with the driver's behaviour that it copies. A call that is not simulated is
// not exported. Not simulated are: device code, time slices, stream priorities, event timing, a
// context's own memory, the migration and accounting of managed memory, graphs, interprocess
// events, what arrays hold, host-located VMM and pools, MPS, MIG and multi-node NVLink. The
// per-thread default stream is the legacy one.
//
// To expose mistakes it is stricter than a GPU:
// - A kernel faults on the first byte past an allocation, and on another context's cuMemAlloc
//   memory.
// - Using a destroyed stream, event, module or pool prints a line and gives INVALID_HANDLE.
// - An address freed with cuMemFreeAsync is reused only once the stream has reached the free.
//
// Never compared with hardware are several GPUs, fabric handles, a relaxed thread's calls during a
// capture, and a pool's access batch and recycled handle, which follow what NVIDIA's cuda.core
// reports.
#pragma once

#include "simcuda/core/driver.h"

namespace simcuda {

enum class Needs { nothing, initialised_driver };

CUresult enter(const char* name, Needs needs, CUresult (*run)(const void*), const void* body);

// Runs `body` under the driver's lock. It fails by throwing a Failure, or by returning a result
// where that is routine, as for a pointer that is not the driver's.
template <typename Body>
CUresult driver_call(const char* name, const Body& body, Needs needs = Needs::initialised_driver)
{
    const auto run = [](const void* erased) {
        const Body& typed = *static_cast<const Body*>(erased);
        if constexpr (std::is_void_v<decltype(typed())>) {
            typed();
            return CUDA_SUCCESS;
        } else {
            return typed();
        }
    };
    return enter(name, needs, run, &body);
}

} // namespace simcuda

// Begins the definition of an entry point that UCX's memory hooks overwrite. They can relocate only
// a few instructions, which a compiler need not choose, so on x86-64 the exported symbol is a run
// of harmless ones and a jump to the body. The extra level expands cuda.h's versioned names.
#define PATCHABLE_ENTRY(name, ...) PATCHABLE_ENTRY_AS(name, __VA_ARGS__)

#ifdef __x86_64__
// clang-format off
#define PATCHABLE_ENTRY_AS(name, ...)                                                              \
    asm(".pushsection .text\n"                                                                     \
        ".globl " #name "\n"                                                                       \
        ".type " #name ", @function\n"                                                             \
        #name ":\n"                                                                                \
        ".rept 4\n movl $0, %eax\n .endr\n"                                                        \
        "jmp body_of_" #name "\n"                                                                  \
        ".size " #name ", . - " #name "\n"                                                         \
        ".popsection");                                                                            \
    namespace simcuda::bodies {                                                                    \
    [[gnu::used, gnu::visibility("hidden")]] decltype(::name) name asm("body_of_" #name);          \
    }                                                                                              \
    CUresult simcuda::bodies::name(__VA_ARGS__)
// clang-format on
#else
#define PATCHABLE_ENTRY_AS(name, ...) CUresult name(__VA_ARGS__)
#endif
