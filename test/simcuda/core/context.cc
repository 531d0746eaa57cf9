#include "simcuda/core/context.h"

#include "simcuda/core/driver.h"

namespace simcuda {
namespace {

// It has no destructor, because static destructors call the driver after thread-local ones ran.
struct ContextStack {
    std::array<Context*, 256> entries;
    size_t depth;
};

thread_local ContextStack stack;

} // namespace

Context& Context::create(int device)
{
    auto* const handle = new_handle<CUcontext>();
    Context& context = driver().contexts[handle];
    context.handle = handle;
    context.device = device;
    return context;
}

Context& Context::primary_of(int device)
{
    Context*& primary = driver().primary_contexts.at(device);
    if (primary == nullptr) {
        primary = &create(device);
        primary->is_primary = true;
    }
    return *primary;
}

Context& Context::at(CUcontext handle)
{
    const auto found = driver().contexts.find(handle);
    require(found != driver().contexts.end(), CUDA_ERROR_INVALID_CONTEXT);
    return found->second;
}

void Context::activate()
{
    active = true;
    id = ++driver().last_context_id;
    sticky_error = CUDA_SUCCESS;
    default_stream = std::make_shared<Stream>(*this, CU_STREAM_DEFAULT, 0);
}

void Context::deactivate()
{
    Driver& state = driver();
    while (active && !outstanding_work(this).empty()) {
        wait_for(outstanding_work(this));
    }
    if (!active) {
        return;
    }
    active = false;
    flags = 0;
    peers.clear();
    std::exchange(default_stream, nullptr)->close();
    std::erase_if(state.streams, [this](const auto& entry) {
        const bool owned = &entry.second->context() == this;
        if (owned) {
            entry.second->close();
        }
        return owned;
    });
    const auto owned = [this](const auto& entry) { return entry.second.context == this; };
    std::erase_if(state.events, owned);
    std::erase_if(state.arrays, owned);
    std::erase_if(state.functions, owned);
    std::erase_if(state.modules, owned);
    state.memory.remove_all_of(*this);
}

void Context::require_active() const
{
    require(active, CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

void Context::require_usable() const
{
    require_active();
    require(sticky_error == CUDA_SUCCESS, sticky_error);
}

void push_context(Context& context)
{
    require(stack.depth < stack.entries.size(), CUDA_ERROR_OUT_OF_MEMORY);
    stack.entries.at(stack.depth++) = &context;
}

Context& pop_context()
{
    require(stack.depth != 0, CUDA_ERROR_INVALID_CONTEXT);
    return *stack.entries.at(--stack.depth);
}

Context* top_context()
{
    return stack.depth != 0 ? stack.entries.at(stack.depth - 1) : nullptr;
}

Context& current_context()
{
    Context* context = top_context();
    if (context == nullptr) {
        throw Failure(CUDA_ERROR_INVALID_CONTEXT);
    }
    context->require_usable();
    if (context->is_green) {
        context = &Context::primary_of(context->device);
        context->require_usable();
    }
    return *context;
}

} // namespace simcuda
