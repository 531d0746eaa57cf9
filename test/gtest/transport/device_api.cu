// A program's kernel that uses UCX's GPU-side API.
#include <ucp/api/device/ucp_device_impl.h>

// Puts the local list's first buffer, and then counts one in the word behind the data.
extern "C" __global__ void put_and_count(ucp_device_local_mem_list_h from,
                                         ucp_device_remote_mem_list_h to, size_t length)
{
    if (ucp_device_put<UCS_DEVICE_LEVEL_BLOCK>(from, 0, 0, to, 0, 0, length, 0,
                                               UCT_DEVICE_FLAG_NODELAY, nullptr) == UCS_OK) {
        ucp_device_counter_inc<UCS_DEVICE_LEVEL_BLOCK>(1, to, 0, length, 0, UCT_DEVICE_FLAG_NODELAY,
                                                       nullptr);
    }
}
