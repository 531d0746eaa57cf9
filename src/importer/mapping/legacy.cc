#include "importer/mapping/legacy.h"

#include "cuda/legacy.h"

#include <forward_list>

namespace ipcx::importer {
namespace {

class Legacy final : public Mapping {
public:
    explicit Legacy(const cuda::Blob& handle) : handle_(handle) {}

    DeviceMapping open(const cuda::Context& context) override
    {
        return {opened_.emplace_front(context, handle_).address(), context};
    }

private:
    cuda::Blob handle_;
    std::forward_list<cuda::LegacyMapping> opened_;
};

} // namespace

std::unique_ptr<Mapping> map_legacy(const PackedRkey& key)
{
    return std::make_unique<Legacy>(key.handle);
}

} // namespace ipcx::importer
