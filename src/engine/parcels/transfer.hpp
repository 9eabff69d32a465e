#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/engine.hpp"
#include "engine/parcels/cold_code.hpp"
#include "engine/parcels/parcel.hpp"

namespace turing {

struct KvSection;

// What a transfer needs to know beside the engine.
struct ParcelTerms {
  const ModelStamp& model;         // the engine's
  const ColdCode* code = nullptr;  // null for exact parcels; with one, exact ones can still be put in
  // These two are as in the requests that have left the pages, or that are to find them.
  std::string cache_scope;
  bool takes_cold_pages = false;
};

// Why such a model's state cannot be put in a parcel; empty if nothing that `info` tells of is in the way.
std::string parcel_obstacle(const ModelInfo& info);

// An engine's prefix cache, seen from outside. Running requests are not disturbed.
//
//   const std::string bytes = one.cached_pages().take_out(tokens, {stamp});
//   other.cached_pages().put_in(open_parcel(bytes), {stamp});
class CachedPages {
 public:
  // Why both calls below would fail, whatever they were given; usually empty.
  std::string obstacle() const;

  // A parcel of the longest start of `tokens` from which a request could resume; empty if there is none. The
  // cache keeps its pages.
  std::string take_out(std::span<const Token> tokens, const ParcelTerms& terms);

  // Returns how many of the parcel's tokens the cache now has: all, unless running requests leave no room.
  // They give way as any idle pages do. A parcel that is refused changes nothing.
  int put_in(const Parcel& parcel, const ParcelTerms& terms);

 private:
  friend class Engine;

  CachedPages(Model& model, Backend& backend, PrefixCache& cache, Speculator& speculator,
              ElasticMemory* elastic, int context)
      : model_(model),
        backend_(backend),
        cache_(cache),
        speculator_(speculator),
        elastic_(elastic),
        context_(context) {}

  std::vector<KvSection> sections_for(const ParcelLabel& label, const ColdCode* code) const;
  void check(const Parcel& parcel, std::span<const KvSection> sections) const;
  PrefixCache::Match find_intact(const std::string& tree, std::span<const Token> tokens);
  int first_page_in_window(int tokens) const;
  bool make_room(PrefixCache::Lease& lease, const Parcel& parcel);

  Model& model_;
  Backend& backend_;
  PrefixCache& cache_;
  Speculator& speculator_;
  ElasticMemory* elastic_;  // or null
  int context_;
};

}  // namespace turing
