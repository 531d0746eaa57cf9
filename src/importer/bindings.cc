#include "importer/bindings.h"

#include <utility>

namespace ipcx::importer {

void Bindings::add(Binding& binding, const RegionPtr& region)
{
    if (invalid_memhs_.contains({region->exporter(), binding.memh_id})) {
        binding.status = Status::freed;
    }
    binding.region = region;
    binding.next = std::exchange(first_, &binding);
    if (binding.next != nullptr) {
        binding.next->previous = &binding;
    }
}

void Bindings::remove(Binding& binding)
{
    (binding.previous != nullptr ? binding.previous->next : first_) = binding.next;
    if (binding.next != nullptr) {
        binding.next->previous = binding.previous;
    }
}

std::vector<RegionPtr> Bindings::invalidate(const channel::Identity& exporter, uint64_t memh_id)
{
    invalid_memhs_.add({exporter, memh_id});
    std::vector<RegionPtr> regions;
    for (Binding* binding = first_; binding != nullptr; binding = binding->next) {
        if (binding->memh_id == memh_id && binding->region->exporter() == exporter) {
            binding->status = Status::freed;
            regions.push_back(binding->region);
        }
    }
    return regions;
}

} // namespace ipcx::importer
