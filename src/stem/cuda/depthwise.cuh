#pragma once

#include "stem/cuda/windows.cuh"

namespace turing::stem {

// Adds the staged chunk's products with a tile of filters.
template <class Format, int Rounds, int Groups, int Steps>
__device__ void add_chunk(const Job& job, typename Format::Sum (&totals)[Groups][4],
                          const Fragment (&weights)[Steps], Shared<Format, Rounds>& shared, int buffer,
                          int plane) {
  const auto windows = shared.plane(job, buffer, plane);
  const uint4* inputs = windows.own();
  typename Format::Sum sums[Groups][4] = {};
#pragma unroll
  for (int step = 0; step < Steps; ++step) {
#pragma unroll
    for (int group = 0; group < Groups; ++group) {
      Format::multiply(sums[group], weights[step], inputs[group * windows.kGroup + step * windows.kStep]);
    }
  }
#pragma unroll
  for (int group = 0; group < Groups; ++group) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kIsBytes<Format>) {
        totals[group][i] += sums[group][i];
      } else {
        totals[group][i] =
            fmaf(sums[group][i], shared.window_units[buffer][own_patch(group, i % 2)], totals[group][i]);
      }
    }
  }
}

template <class Sum, int Groups, class Features>
__device__ void store_features(const Sum (&totals)[Groups][4], const float (&units)[2],
                               const Filters& filters, Features features) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int filter = own_row() + i / 2 * 8;
    if (filter >= filters.count) continue;
    const unsigned feature = filters.first + filter;
    uint4* vector = features.at(own_patch(0, i % 2), feature / 4);
#pragma unroll
    for (int group = 0; group < Groups; ++group)
      reinterpret_cast<float*>(vector + group * features.kGroup)[feature % 4] =
          static_cast<float>(totals[group][i]) * units[i / 2];
  }
}

// Writes the strip's features as floats, a tile for each warp at a time. While one chunk of the windows is
// multiplied, the next is staged and the one after it is on its way.
template <class Format, int Rounds>
__device__ void filter_strip(const Job& job, int first, Shared<Format, Rounds>& shared,
                             Inputs<Rounds * kCrews> features) {
  using Layout = Shared<Format, Rounds>;
  const PackedLayer& layer = job.depthwise;
  const int chunks = layer.steps / Layout::kChunkSteps;
  Windows<Rounds> windows(job, first);
  windows.load_next();
  // Registers are short, so these wait in shared memory.
  if (threadIdx.x < kPlanes * kPlanes && job.stem.colour != nullptr)
    shared.colour[threadIdx.x / kPlanes][threadIdx.x % kPlanes] = job.stem.colour[threadIdx.x];
  if (kIsBytes<Format> && threadIdx.x == kLanes) shared.gain = *job.stem.gain;

  // The last chunk takes the first buffer, since features may take the second's place.
  const auto buffer_of = [&](int chunk) { return (chunks - 1 - chunk) & 1; };
#pragma unroll 1
  for (int first_tile = 0; first_tile < layer.tiles; first_tile += kWarps) {
    // A warp that has no tile reads the last one's weights, and leaves them.
    const int tile = min(first_tile + warp_index(), layer.tiles - 1);
    const bool has_tile = tile == first_tile + warp_index();
    Fragment weights[Layout::kChunkSteps];
    const auto load_weights = [&](int chunk) {
      const uint4* packed = layer.at(tile, chunk * Layout::kChunkSteps);
#pragma unroll
      for (int step = 0; step < Layout::kChunkSteps; ++step)
        weights[step] = load_fragment(packed + step * kFragmentVectors);
    };
    const auto stage = [&](int chunk) {
      windows.stage(shared, buffer_of(chunk));
      if (chunk + 1 < chunks || first_tile + kWarps < layer.tiles) windows.load_next();
    };

    __syncthreads();
    stage(0);
    cuda::await_inputs();  // the packed weights
    load_weights(0);
    typename Format::Sum totals[Layout::kGroups][4] = {};
    const int plane = filters_of(job.stem, tile).plane;
    // A wait for one load is a wait for all. Staging comes first, so that the products wait for none.
#pragma unroll 1
    for (int chunk = 1; chunk < chunks; ++chunk) {
      __syncthreads();
      stage(chunk);
      if (has_tile) add_chunk(job, totals, weights, shared, buffer_of(chunk - 1), plane);
      load_weights(chunk);
    }
    const float units[2] = {layer.finish(tile, own_row()).linear.x,
                            layer.finish(tile, own_row() + 8).linear.x};
    __syncthreads();
    if (has_tile) add_chunk(job, totals, weights, shared, buffer_of(chunks - 1), plane);
    if (has_tile) store_features(totals, units, filters_of(job.stem, tile), features);
  }
}

// Encodes each patch's features where they lie, with a scale of its own, and zeros to the end of a chunk.
template <class Format, int Rounds>
__device__ void encode_features(const Job& job, Shared<Format, Rounds>& shared,
                                Inputs<Rounds * kCrews> features) {
  const auto read = [&](float(&values)[4], int round, int quad) {
    const uint4 bits = *features.at(crew_patch(round), quad);
    const uint32_t words[4] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = quad * 4 + i < job.features ? __uint_as_float(words[i]) : 0;
  };
  float values[Rounds][4], peaks[Rounds] = {}, factors[Rounds];
#pragma unroll 1
  for (int quad = crew_lane(); quad < job.feature_quads; quad += kCrewLanes) {
#pragma unroll
    for (int round = 0; round < Rounds; ++round) {
      read(values[round], round, quad);
      peaks[round] = peak_of(values[round], peaks[round]);
    }
  }
#pragma unroll
  for (int round = 0; round < Rounds; ++round) {
    const Scale scale = Format::scale_for(crew_max(peaks[round]));
    factors[round] = scale.factor;
    if (crew_lane() == 0) shared.feature_units[crew_patch(round)] = scale.unit;
  }
#pragma unroll 1
  for (int quad = crew_lane(); quad < job.feature_quads; quad += kCrewLanes) {
#pragma unroll
    for (int round = 0; round < Rounds; ++round) read(values[round], round, quad);
    if (kIsBytes<Format>) __syncwarp();  // bytes land on other lanes' floats
#pragma unroll
    for (int round = 0; round < Rounds; ++round)
      features.template quad<typename Format::Quad>(crew_patch(round), quad) =
          Format::encode(values[round], factors[round]);
  }
}

}  // namespace turing::stem
