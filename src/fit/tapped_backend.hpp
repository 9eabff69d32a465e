#pragma once

#include <functional>
#include <utility>

#include "compute/backend.hpp"

namespace turing {

// Another back end, in the host's memory, whose every product first shows its input to `tap`. Fused
// operations keep their defaults, which go through `multiply`.
class TappedBackend : public Backend {
 public:
  using Tap = std::function<void(const Matrix& matrix, Rows input)>;

  TappedBackend(std::unique_ptr<Backend> inner, Tap tap) : inner_(std::move(inner)), tap_(std::move(tap)) {}

  void multiply(Rows output, Rows input, const Linear& linear, Write write) override {
    tap_(*linear.matrix, input);
    inner_->multiply(output, input, linear, write);
  }

  std::string describe() const override { return inner_->describe(); }
  int64_t free_memory() const override { return inner_->free_memory(); }
  Ceilings measure_ceilings() override { return inner_->measure_ceilings(); }
  std::unique_ptr<Buffer> allocate(size_t floats) override { return inner_->allocate(floats); }
  std::unique_ptr<Matrix> load(const MatrixSource& source) override { return inner_->load(source); }
  std::unique_ptr<KvPages> allocate_pages(KvShape shape) override { return inner_->allocate_pages(shape); }
  void reserve(const StepLimits& limits) override { inner_->reserve(limits); }
  void upload(float* to, std::span<const float> from) override { inner_->upload(to, from); }
  void download(std::span<float> to, const float* from) override { inner_->download(to, from); }
  void graft(KvPages& cache, std::span<const Graft> grafts) override { inner_->graft(cache, grafts); }
  void copy_page(KvPages& cache, int from, int to) override { inner_->copy_page(cache, from, to); }
  void copy(float* to, const float* from, size_t floats) override { inner_->copy(to, from, floats); }
  Compaction& compaction() override { return inner_->compaction(); }
  Pruning& pruning() override { return inner_->pruning(); }
  Experts& experts() override { return inner_->experts(); }
  Latent& latent() override { return inner_->latent(); }
  Recurrence& recurrence() override { return inner_->recurrence(); }
  Transcoding& transcoding() override { return inner_->transcoding(); }
  void step(const Batch& batch, FunctionRef<void(const Batch&)> forward) override {
    inner_->step(batch, forward);
  }
  void embed(Rows output, const Matrix& table, std::span<const int32_t> indices, Write write) override {
    inner_->embed(output, table, indices, write);
  }
  void gather(Rows output, Rows input, std::span<const int32_t> indices) override {
    inner_->gather(output, input, indices);
  }
  void average(Rows output, Rows input, const Batch& batch) override {
    inner_->average(output, input, batch);
  }
  void normalize(Rows output, Rows input, const Norm& norm) override {
    inner_->normalize(output, input, norm);
  }
  void activate(Rows rows, Activation activation, const float* factors) override {
    inner_->activate(rows, activation, factors);
  }
  void scale(Rows output, Rows input, Scaling scaling, Write write) override {
    inner_->scale(output, input, scaling, write);
  }
  void rotate(Rows rows, int head_width, const Rotary& rotary, const Batch& batch) override {
    inner_->rotate(rows, head_width, rotary, batch);
  }
  void store(KvPages& cache, Rows keys, Rows values, const Batch& batch) override {
    inner_->store(cache, keys, values, batch);
  }
  void attend(const AttendArgs& args, const Batch& batch) override { inner_->attend(args, batch); }

 private:
  std::unique_ptr<Backend> inner_;
  Tap tap_;
};

}  // namespace turing
