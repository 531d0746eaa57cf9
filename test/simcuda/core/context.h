#pragma once

#include "simcuda/core/slab.h"

#include <set>

namespace simcuda {

class Stream;

// Never freed, so that a stale handle is recognised. A primary context keeps its handle for ever,
// and gets a new id each time that it becomes active.
struct Context {
    static Context& create(int device);
    static Context& primary_of(int device);
    static Context& at(CUcontext handle);

    void activate();
    // Waits for its work, then frees all that belongs to it.
    void deactivate();
    void require_active() const;
    // Fails with the sticky error too.
    void require_usable() const;

    CUcontext handle = nullptr;
    int device = 0;
    bool is_primary = false;
    bool is_green = false;
    bool active = false;
    uint64_t id = 0;
    unsigned flags = 0;
    size_t retains = 0;
    CUresult sticky_error = CUDA_SUCCESS;
    std::set<uint64_t> peers; // The ids of the contexts whose memory its kernels may use.
    std::shared_ptr<Stream> default_stream;
    std::vector<std::weak_ptr<Slab>> small_slabs;
};

// The calling thread's stack.
void push_context(Context& context);
Context& pop_context();
Context* top_context();

// The top of the stack, which must be usable; for a green context, its primary one.
Context& current_context();

} // namespace simcuda
