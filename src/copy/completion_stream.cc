#include "copy/completion_stream.h"

namespace ipcx::copy {

KernelEngine* CompletionStream::kernel(Kernels& kernels) noexcept
{
    return page() == nullptr ? nullptr : kernel_.get([&] {
        return std::make_unique<KernelEngine>(context_, kernels, stream, page_->mirror);
    });
}

BounceEngine* CompletionStream::bounce() noexcept
{
    return bounce_.get([&] { return std::make_unique<BounceEngine>(context_, stream); });
}

uint64_t CompletionStream::launch(KernelEngine::Launch launch)
{
    launch.done_address = pinned_.existing()->device_address(&page_->done);
    launch.done_value = static_cast<uint32_t>(committed_ + 1);
    const bool signals_itself = kernel_in_use().launch(launch);
    commit();
    if (signals_itself) {
        signalled_ = committed_;
    }
    signal();
    return committed_;
}

void CompletionStream::signal() noexcept
{
    if (!needs_queries() || page() == nullptr) {
        return;
    }
    try {
        stream.store(pinned_.existing()->device_address(&page_->done),
                     static_cast<uint32_t>(committed_));
        signalled_ = committed_;
    } catch (const Error& error) {
        IPCX_LOG(debug, "polling a stream: %s", error.what());
    }
}

void CompletionStream::poll()
{
    if (page_ != nullptr) {
        // The word has 32 bits, and lags behind what a query has shown.
        const uint32_t ahead =
            page_->done.load(std::memory_order_acquire) - static_cast<uint32_t>(finished_);
        finished_ += ahead <= unfinished() ? ahead : 0;
    }
}

void CompletionStream::query()
{
    if (stream.is_idle()) {
        finished_ = committed_;
    }
}

CompletionStream::Page* CompletionStream::page() noexcept
{
    if (page_ == nullptr) {
        const cuda::PinnedBuffer* const pinned = pinned_.get(
            [&] { return std::make_unique<cuda::PinnedBuffer>(context_, sizeof(Page)); });
        page_ = pinned == nullptr ? nullptr
                                  : new (pinned->data()) Page{static_cast<uint32_t>(finished_), {}};
    }
    return page_;
}

} // namespace ipcx::copy
