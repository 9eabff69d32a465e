#include "compute/cpu/host_products.hpp"

#include <algorithm>

#include "compute/cpu/instruction_sets.hpp"
#include "compute/cpu/products.hpp"
#include "compute/cpu/weight_memory.hpp"

namespace turing {
namespace cpu {
namespace {

class CpuHostProducts final : public HostProducts {
 public:
  explicit CpuHostProducts(int threads) : workers_(threads, default_kernels(), choose_streams()) {}

  std::unique_ptr<Matrix> pack(const MatrixSource& source, std::byte* panels) override {
    max_columns_ = std::max(max_columns_, source.columns);
    pack_in_parallel(workers_.pool, source, panels);
    return std::make_unique<PackedMatrix>(source.type, source.rows, source.columns, panels);
  }

  void reserve(int rows) override { products_.reserve(rows, max_columns_); }

  void multiply(Rows input, std::span<const Projection> projections) override {
    products_.project(input, nullptr, projections, Write::kReplace);
  }

 private:
  Workers workers_;
  Products products_{workers_};
  int max_columns_ = 0;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<HostProducts> make_host_products(int threads) {
  return std::make_unique<cpu::CpuHostProducts>(threads);
}

}  // namespace turing
