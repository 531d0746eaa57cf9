// Counts, hooks and injected faults: what happens around every driver call. It has its own lock.
#pragma once

#include "simcuda/control.h"

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace simcuda {

class Interception {
public:
    // A call's name with no version suffix. Equal names are the same pointer, valid for ever.
    using Name = const char*;

    Name count_call(const char* call);
    uint64_t call_count(const char* call);

    void inject(const Fault& fault);
    void clear_faults();
    FiredFaults fired_faults();
    CUresult injected_result(Name call);

    uint64_t add_hook(const char* call, Moment moment, Hook hook, void* argument);
    void remove_hook(uint64_t id);
    void run_hooks(Name call, Moment moment);

private:
    struct PendingFault {
        Fault fault; // Its `nth` counts down.
        std::thread::id thread;
    };

    struct InstalledHook {
        uint64_t id;
        Name call;
        Moment moment;
        Hook hook;
        void* argument;
        size_t running = 0;
        bool removed = false;
    };

    std::pair<const std::string, uint64_t>& counter_of(std::string_view call);
    Name name_of(const char* call);

    std::mutex mutex_;
    std::map<std::string, uint64_t, std::less<>> counts_;
    uint64_t total_count_ = 0;
    std::vector<PendingFault> faults_;
    FiredFaults fired_;
    std::list<InstalledHook> hooks_;
    uint64_t last_hook_id_ = 0;
    std::condition_variable hook_returned_;
};

Interception& interception();

} // namespace simcuda
