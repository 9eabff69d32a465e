#include "engine/page_checks.hpp"

namespace turing {

void check_cached_pages(Scheduler& scheduler, Model& model, Backend& backend,
                        const PageSeals::OnDamage& on_damage) {
  if (!backend.has_checksums()) return;
  for (const PageKind kind : {PageKind::kFull, PageKind::kWindowed}) {
    const auto checksums = [&model, &backend, kind](std::span<const int32_t> pages) {
      std::vector<const Paged*> layers;
      model.for_each_paged(kind, [&](const Paged& layer) { layers.push_back(&layer); });
      std::vector<uint64_t> sums(pages.size());
      backend.checksum(sums, pages, layers);
      return sums;
    };
    scheduler.seals(kind).turn_on(checksums, on_damage);
  }
}

}  // namespace turing
