#include "simcuda/core/interception.h"

#include "simcuda/core/inside_driver.h"

#include <algorithm>

namespace simcuda {

Interception& interception()
{
    static auto* const instance = new Interception;
    return *instance;
}

std::pair<const std::string, uint64_t>& Interception::counter_of(std::string_view call)
{
    call = call.substr(0, call.find("_v"));
    const auto found = counts_.find(call);
    return found != counts_.end() ? *found : *counts_.emplace(call, 0).first;
}

Interception::Name Interception::name_of(const char* call)
{
    return call != nullptr ? counter_of(call).first.c_str() : nullptr;
}

Interception::Name Interception::count_call(const char* call)
{
    const std::lock_guard lock(mutex_);
    auto& [name, count] = counter_of(call);
    ++count;
    ++total_count_;
    return name.c_str();
}

uint64_t Interception::call_count(const char* call)
{
    const std::lock_guard lock(mutex_);
    return call != nullptr ? counter_of(call).second : total_count_;
}

void Interception::inject(const Fault& fault)
{
    const std::lock_guard lock(mutex_);
    faults_.push_back({fault, std::this_thread::get_id()});
    faults_.back().fault.call = name_of(fault.call);
}

void Interception::clear_faults()
{
    const std::lock_guard lock(mutex_);
    faults_.clear();
    fired_ = {};
}

FiredFaults Interception::fired_faults()
{
    const std::lock_guard lock(mutex_);
    return fired_;
}

CUresult Interception::injected_result(Name call)
{
    const std::lock_guard lock(mutex_);
    CUresult result = CUDA_SUCCESS;
    for (auto& [fault, thread] : faults_) {
        const bool matches = fault.nth != 0 && (fault.call == nullptr || fault.call == call) &&
                             (!fault.this_thread || thread == std::this_thread::get_id());
        if (matches && --fault.nth == 0) {
            fault.nth = fault.always ? 1 : 0;
            result = result == CUDA_SUCCESS ? fault.result : result;
        }
    }
    if (result != CUDA_SUCCESS) {
        fired_ = {fired_.count + 1, call};
    }
    return result;
}

uint64_t Interception::add_hook(const char* call, Moment moment, Hook hook, void* argument)
{
    const std::lock_guard lock(mutex_);
    hooks_.push_back({++last_hook_id_, name_of(call), moment, hook, argument});
    return last_hook_id_;
}

void Interception::remove_hook(uint64_t id)
{
    std::unique_lock lock(mutex_);
    const auto found = std::ranges::find(hooks_, id, &InstalledHook::id);
    if (found != hooks_.end() && !std::exchange(found->removed, true)) {
        hook_returned_.wait(lock, [&] { return found->running == 0; });
        hooks_.erase(found);
    }
}

void Interception::run_hooks(Name call, Moment moment)
{
    thread_local bool in_hook = false;
    if (in_hook) {
        return;
    }
    std::unique_lock lock(mutex_);
    for (InstalledHook& entry : hooks_) {
        if (entry.removed || entry.moment != moment ||
            (entry.call != nullptr && entry.call != call)) {
            continue;
        }
        ++entry.running;
        lock.unlock();
        in_hook = true;
        {
            const InsideDriver outside(false);
            entry.hook(call, entry.argument);
        }
        in_hook = false;
        lock.lock();
        --entry.running;
        hook_returned_.notify_all();
    }
}

} // namespace simcuda
