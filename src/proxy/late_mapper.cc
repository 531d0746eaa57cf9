#include "proxy/late_mapper.h"

namespace ipcx::proxy {

void LateMapper::add(importer::UnpackedRkey& rkey) noexcept
{
    try {
        Keys key(1);
        rkey.retain();
        key.front().reset(&rkey);
        const Lock lock(mutex_);
        if (!has_thread_) {
            threads_.start("ipcx-map", [this] { run(); });
            has_thread_ = true;
        }
        added_.splice(added_.end(), key);
    } catch (...) {
        IPCX_LOG(diag, "a key's owner will go on copying: %s", current_error().what());
    }
}

void LateMapper::run() noexcept
{
    Keys waiting;
    for (Time next_try;;) {
        // Also before the first: mapping would hold up the transfer that follows the unpacking.
        std::this_thread::sleep_for(longest_sleep);
        Keys keys;
        {
            const Lock lock(mutex_);
            keys.swap(added_);
            if (threads_.are_stopped() || (keys.empty() && waiting.empty())) {
                has_thread_ = false;
                return;
            }
        }
        if (Clock::now() >= next_try) {
            keys.splice(keys.end(), waiting);
            next_try = Clock::now() + longest_idle;
        }
        keys.remove_if([&](const importer::RkeyHandle& rkey) { return !try_to_map(*rkey); });
        waiting.splice(waiting.end(), keys);
        waiting.remove_if([](const importer::RkeyHandle& rkey) { return !rkey->is_shared(); });
    }
}

bool LateMapper::try_to_map(importer::UnpackedRkey& rkey) noexcept
{
    try {
        threads_.require_running();
        // VMM chunks are mapped without a context.
        if (rkey.packed().handle_type != HandleType::vmm && cuda::ResetGuard::is_being_prepared()) {
            return true;
        }
        importer_.map_late(rkey);
        return false;
    } catch (...) {
        const Error error = current_error();
        IPCX_LOG(debug, "a key's owner goes on copying: %s", error.what());
        return error.status() == Status::no_context || error.status() == Status::timed_out;
    }
}

} // namespace ipcx::proxy
