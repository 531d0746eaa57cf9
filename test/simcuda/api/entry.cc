#include "simcuda/api/entry.h"

#include "simcuda/core/interception.h"

#include <system_error>

namespace simcuda {
namespace {

CUresult run_locked(CUresult (*run)(const void*), const void* body)
{
    try {
        const std::lock_guard lock(driver().mutex);
        return run(body);
    } catch (const Failure& failure) {
        return failure.result;
    } catch (const std::bad_alloc&) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    } catch (const std::system_error&) {
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
}

} // namespace

CUresult enter(const char* name, Needs needs, CUresult (*run)(const void*), const void* body)
{
    if (is_forked_child()) {
        return CUDA_ERROR_NOT_INITIALIZED;
    }
    const InsideDriver inside;
    const Interception::Name call = interception().count_call(name);
    interception().run_hooks(call, Moment::before);
    CUresult result = interception().injected_result(call);
    if (result == CUDA_SUCCESS && needs == Needs::initialised_driver) {
        result = driver_status();
    }
    if (result == CUDA_SUCCESS) {
        result = run_locked(run, body);
    }
    interception().run_hooks(call, Moment::after);
    return result;
}

} // namespace simcuda
