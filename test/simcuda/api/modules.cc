// Modules and kernel launches.
//
// Kernels are host functions, found by name. Each access is checked for mapping, rights and
// alignment, and a fault is sticky. Blocks run from the last to the first. A grid with as many
// threads as the device holds delays the process's other work on SMs. Loading a module waits and
// stalls as a free does, and unloading only waits. A kernel is loaded at its first look-up, which
// returns at once, but makes all later work of the context follow all earlier work.
#include "simcuda/api/entry.h"
#include "simcuda/core/kernel.h"

#include <algorithm>
#include <fstream>

using namespace simcuda;

namespace {

const Kernel* kernel_named(std::string_view name)
{
    static const auto* const tables = new std::array{ipcx_kernel_table(), test_kernel_table()};
    for (const std::vector<Kernel>& table : *tables) {
        if (const auto found = std::ranges::find(table, name, &Kernel::name);
            found != table.end()) {
            return &*found;
        }
    }
    return nullptr;
}

// The image's text if it is PTX, and nothing if it is a fat binary or a cubin.
std::string ptx_of(const void* image)
{
    require(image != nullptr);
    const auto* text = static_cast<const char*>(image);
    if (std::strncmp(text, "\x50\xed\x55\xba", 4) == 0 || std::strncmp(text, "\177ELF", 4) == 0) {
        return {};
    }
    require(std::strstr(text, ".version") != nullptr, CUDA_ERROR_INVALID_IMAGE);
    return text;
}

Module& module_at(CUmodule handle)
{
    return find_handle(driver().modules, handle, "module");
}

const Function& function_at(CUfunction handle)
{
    return find_handle(driver().functions, handle, "function");
}

std::vector<std::vector<std::byte>> copy_parameters(const Kernel& kernel, void** parameters)
{
    require(parameters != nullptr);
    std::vector<std::vector<std::byte>> copies;
    for (const size_t size : kernel.parameter_sizes) {
        const auto* bytes = static_cast<const std::byte*>(parameters[copies.size()]);
        copies.emplace_back(bytes, bytes + size);
    }
    return copies;
}

void load_module(CUmodule* handle, const void* image)
{
    Module module{&current_context(), ptx_of(image)};
    stall_until_idle();
    module.context->require_usable();
    out(handle) = new_handle<CUmodule>();
    driver().modules.emplace(*handle, std::move(module));
}

} // namespace

CUresult cuModuleLoadData(CUmodule* handle, const void* image)
{
    return driver_call(__func__, [&] { load_module(handle, image); });
}

// Nothing is compiled, so the options have no effect.
CUresult cuModuleLoadDataEx(CUmodule* handle, const void* image, unsigned count,
                            CUjit_option* options, void** values)
{
    return driver_call(__func__, [&] {
        require(count == 0 || (options != nullptr && values != nullptr));
        load_module(handle, image);
    });
}

CUresult cuModuleLoadFatBinary(CUmodule* handle, const void* image)
{
    return driver_call(__func__, [&] { load_module(handle, image); });
}

CUresult cuModuleLoad(CUmodule* handle, const char* path)
{
    return driver_call(__func__, [&] {
        require(path != nullptr);
        std::string image;
        require(!std::getline(std::ifstream(path), image, '\0').fail(), CUDA_ERROR_FILE_NOT_FOUND);
        load_module(handle, image.c_str());
    });
}

CUresult cuModuleUnload(CUmodule handle)
{
    return driver_call(__func__, [&] {
        current_context();
        require_no_capture_in_the_way();
        wait_for(outstanding_work(nullptr));
        module_at(handle).context->require_usable();
        std::erase_if(driver().functions,
                      [&](const auto& entry) { return entry.second.module == handle; });
        for (const auto& [name, address] : module_at(handle).variables) {
            driver().memory.remove(address);
        }
        driver().modules.erase(handle);
    });
}

CUresult cuModuleGetFunction(CUfunction* handle, CUmodule module_handle, const char* name)
{
    return driver_call(__func__, [&] {
        require(name != nullptr);
        Module& module = module_at(module_handle);
        const Kernel* kernel = kernel_named(name);
        require(kernel != nullptr &&
                    (module.ptx.empty() || module.ptx.find(name) != std::string::npos),
                CUDA_ERROR_NOT_FOUND);
        out(handle) = new_handle<CUfunction>();
        if (module.loaded.insert(kernel).second) {
            driver().before_lazy_load[module.context] = outstanding_work(module.context);
        }
        driver().functions.emplace(*handle, Function{module.context, module_handle, kernel});
    });
}

// A variable lies in memory that the context has set aside, so a full device has room for it.
CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* size, CUmodule handle, const char* name)
{
    return driver_call(__func__, [&] {
        require(name != nullptr);
        Module& module = module_at(handle);
        const size_t bytes = module.ptx.empty() ? ipcx_variable_size(name) : 0;
        require(bytes != 0, CUDA_ERROR_NOT_FOUND);
        CUdeviceptr& start = module.variables[name];
        if (start == 0) {
            Region region;
            region.kind = MemoryKind::module_variable;
            region.addresses =
                std::make_unique<AddressRange>(driver().addresses, round_up(bytes, granule));
            region.start = region.addresses->start();
            region.size = bytes;
            region.device = module.context->device;
            region.context = module.context;
            region.bytes.reset(new std::byte[bytes](), std::default_delete<std::byte[]>());
            start = driver().memory.add(std::move(region)).start;
        }
        if (address != nullptr) {
            *address = start;
        }
        if (size != nullptr) {
            *size = bytes;
        }
    });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle)
{
    return driver_call(__func__, [&] {
        const auto limit = static_cast<int>(function_at(handle).kernel->max_threads_per_block);
        require(attribute < CU_FUNC_ATTRIBUTE_MAX);
        out(value) = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? limit : 0;
    });
}

namespace {

uint64_t widest_grid = 0; // Under the driver's lock.

} // namespace

uint64_t simcuda_take_widest_grid()
{
    const std::lock_guard lock(driver().mutex);
    return std::exchange(widest_grid, 0);
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z,
                        unsigned /*shared_bytes*/, CUstream stream_handle, void** parameters,
                        void** extra)
{
    return driver_call(__func__, [&] {
        const auto stream = Stream::at(stream_handle);
        const Function function = function_at(handle);
        require(function.context == &stream->context(), CUDA_ERROR_INVALID_HANDLE);
        require(grid_x != 0 && grid_x <= INT32_MAX && block_x != 0 &&
                block_x <= function.kernel->max_threads_per_block);
        require(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 && extra == nullptr,
                CUDA_ERROR_NOT_SUPPORTED);

        Launch launch{grid_x, block_x, copy_parameters(*function.kernel, parameters)};
        widest_grid = std::max(widest_grid, uint64_t{grid_x} * block_x);
        const bool fills_device = uint64_t{grid_x} * block_x >= uint64_t{sm_count} * threads_per_sm;
        stream->submit({fills_device ? Engine::every_sm : Engine::sm,
                        [function, launch = std::move(launch)](CUresult) {
                            DeviceMemory memory(function.context);
                            function.kernel->run(launch, memory);
                        }});
    });
}
