#include "compute/cuda/resident_experts.hpp"

namespace turing::cuda {
namespace {

struct ResidentLayer final : GpuExpertLayer {
  using GpuExpertLayer::GpuExpertLayer;
  DeviceMemory memory;
};

}  // namespace

std::unique_ptr<GpuExpertLayer> ResidentExperts::load(ExpertParts parts) {
  if (!uploader_) uploader_ = std::make_unique<Uploader>(device_);
  auto layer = std::make_unique<ResidentLayer>(std::move(parts));
  const ExpertLayout& layout = layer->layout;
  layer->memory = device_.allocate(layer->experts() * layout.tile_bytes);
  for (int expert = 0; expert < layer->experts(); ++expert) {
    std::byte* tiles = &layer->memory.as<std::byte>()[expert * layout.tile_bytes];
    const auto sources = layout.sources(layer->parts, expert);
    for (size_t i = 0; i < sources.size(); ++i)
      uploader_->enqueue(layout.parts[i].tiles_in(tiles), sources[i]);
  }
  uploader_->finish();
  return layer;
}

void ResidentExperts::reserve(int rows) {
  uploader_.reset();
  choices_ = device_.allocate(sizeof(Choice) * rows * mixer_.sizes().chosen);
}

void ResidentExperts::mix(Rows sum, Rows x, const ExpertLayer& layer, const Batch& batch) {
  const auto& own = static_cast<const ResidentLayer&>(layer);
  const int chosen = layer.parts.routing.chosen, picks = x.count * chosen;
  Choice* choices = choices_.as<Choice>().data();
  mixer_.route(choices, x, layer, batch,
               {own.memory.as<std::byte>().data(), own.layout.tile_bytes, layer.experts()});
  mixer_.compute(own, {0, most_groups(picks, layer.experts(), group_picks(x.count)), 0, picks});
  mixer_.add(sum, choices, chosen);
}

}  // namespace turing::cuda
