// libnvidia-ml: the calls that UCX binds. It starts, and supports no query about a device, which
// UCX takes to mean no NVLink and no fabric.

namespace {

enum NvmlResult { success = 0, not_supported = 3 };

} // namespace

extern "C" {

int nvmlInit_v2()
{
    return success;
}

int nvmlShutdown()
{
    return success;
}

const char* nvmlErrorString(int result)
{
    return result == success ? "Success" : "Not Supported";
}

#define NOT_SIMULATED(name)                                                                        \
    int name()                                                                                     \
    {                                                                                              \
        return not_supported;                                                                      \
    }

NOT_SIMULATED(nvmlDeviceGetCount_v2)
NOT_SIMULATED(nvmlDeviceGetHandleByIndex)
NOT_SIMULATED(nvmlDeviceGetPciInfo_v3)
NOT_SIMULATED(nvmlDeviceGetFieldValues)
NOT_SIMULATED(nvmlDeviceGetNvLinkRemotePciInfo)
NOT_SIMULATED(nvmlDeviceGetGpuFabricInfoV)

// UCX 1.19 binds these.
NOT_SIMULATED(nvmlDeviceGetGpuFabricInfo)
NOT_SIMULATED(nvmlDeviceGetHandleByIndex_v2)
NOT_SIMULATED(nvmlDeviceGetNvLinkRemotePciInfo_v2)
}
