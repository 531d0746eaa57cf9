// A stencil code: each rank has a slab of rows, and trades its edges before each step.
#include "tools/bench/scenario/scenario.h"
#include "tools/bench/worker/contents.h"
#include "tools/bench/worker/kernels.h"

namespace ipcx::bench {
namespace {

constexpr uint32_t rows = 1024;
constexpr uint32_t upper_halo = 0;
constexpr uint32_t upper_edge = 1;
constexpr uint32_t lower_edge = rows;
constexpr uint32_t lower_halo = rows + 1;

class HaloScenario : public Scenario {
public:
    explicit HaloScenario(const Stage& stage)
        : stage_(stage), row_size_(stage.workload.size), first_(make_slab()), second_(make_slab())
    {
    }

    // Every step changes the edges, so a halo left from an earlier one fails the check anyway.
    void clear() override {}

    double run(uint64_t rounds) override
    {
        return stage_.time([&] {
            for (uint64_t round = 0; round < rounds; ++round) {
                std::swap(first_, second_);
                exchange_edges(*first_);
                kernels_.stencil(stream_, first_->address(), second_->address(),
                                 static_cast<uint32_t>(row_size_ / sizeof(uint32_t)), rows);
                stream_.synchronize();
            }
        });
    }

    // Trades the last step's edges again, this time through host memory.
    void check() override
    {
        const Link& link = stage_.link;
        const std::string below = link.trade(read(upper_edge), stage_.previous(), stage_.next());
        const std::string above = link.trade(read(lower_edge), stage_.next(), stage_.previous());
        if (read(upper_halo) != above || read(lower_halo) != below) {
            throw std::runtime_error("wrong data: a halo differs from the neighbour's edge");
        }
    }

    void drop_keys() override {}

private:
    std::unique_ptr<Buffer> make_slab() const
    {
        auto slab = std::make_unique<Buffer>(stage_.link.context(), stage_.workload.memory,
                                             (rows + 2) * row_size_);
        slab->repeat(seeded_tile(stage_.seed_of(stage_.rank())));
        return slab;
    }

    void exchange_edges(const Buffer& slab) const
    {
        const Link& link = stage_.link;
        const auto row = [&](uint32_t index) { return slab.pointer(index * row_size_); };
        for (ucs_status_ptr_t request : {
                 link.receive(stage_.previous(), Topic::downward, row(upper_halo), row_size_),
                 link.receive(stage_.next(), Topic::upward, row(lower_halo), row_size_),
                 link.send(stage_.next(), Topic::downward, row(lower_edge), row_size_),
                 link.send(stage_.previous(), Topic::upward, row(upper_edge), row_size_),
             }) {
            link.wait(request, "a halo message");
        }
    }

    std::string read(uint32_t row) const
    {
        std::vector<uint8_t> bytes(row_size_);
        first_->read(row * row_size_, bytes);
        return {bytes.begin(), bytes.end()};
    }

    Stage stage_;
    uint64_t row_size_;
    std::unique_ptr<Buffer> first_;  // The last step's input,
    std::unique_ptr<Buffer> second_; // and its output.
    Kernels kernels_;
    Stream stream_;
};

} // namespace

std::unique_ptr<Scenario> make_halo(const Stage& stage)
{
    return std::make_unique<HaloScenario>(stage);
}

} // namespace ipcx::bench
