#pragma once

#include "stem/cuda/job.cuh"

namespace turing::stem {

// A lane's share of `kPassOutputs` outputs of a strip's tokens, which stays in its registers.
template <class Format, int Rounds>
class Pass {
  using Layout = Shared<Format, Rounds>;
  static constexpr int kGroups = Layout::kGroups;
  static constexpr int kPatches = 2 * kGroups, kOutputs = 2 * kWarpTiles;

 public:
  __device__ Pass(const Job& job, int first_patch, int first_output, Layout& shared)
      : job_(job), first_patch_(first_patch), first_output_(first_output), shared_(shared) {}

  // While one warp waits for its weights, two others keep its tensor core busy.
  __device__ void multiply(Inputs<Layout::kPatches> features) {
    const PackedLayer& layer = job_.pointwise;
    typename Format::Sum sums[kWarpTiles][kGroups][4] = {};
    start_copying_finishes();
    if (has_outputs()) {
      const uint4* inputs = features.own();
      const uint4* packed = layer.at<kWarpTiles>(first_tile(), 0);
      Fragment weights[kWarpTiles];
      const auto load_pair = [&](int pair) {
#pragma unroll
        for (int tile = pair; tile < pair + 2; ++tile)
          weights[tile] = load_fragment(packed + tile * kFragmentVectors);
      };
      const auto multiply_pair = [&](int pair) {
#pragma unroll
        for (int group = 0; group < kGroups; ++group) {
          const uint4 patches = inputs[group * features.kGroup];
#pragma unroll
          for (int tile = pair; tile < pair + 2; ++tile)
            Format::multiply(sums[tile][group], weights[tile], patches);
        }
      };
      load_pair(0);
      load_pair(2);
      multiply_pair(0);
      // Half a step at a time: a loop over whole steps spills on some architectures.
#pragma unroll 1
      for (int step = 1; step < layer.steps; ++step) {
        packed += kWarpTiles * kFragmentVectors;
        load_pair(0);
        multiply_pair(2);
        load_pair(2);
        inputs += features.kStep;
        multiply_pair(0);
      }
      multiply_pair(2);
    }
    cuda::await_copies<0>();
    __syncwarp();
#pragma unroll
    for (int o = 0; o < kOutputs; ++o) {
      const float2 linear = finish_of(o).linear;
#pragma unroll
      for (int p = 0; p < kPatches; ++p) {
        const auto sum = static_cast<float>(sums[o / 2][p / 2][o % 2 * 2 + p % 2]);
        values_[p][o] = fmaf(sum * linear.x, shared_.feature_units[patch(p)], linear.y);
      }
    }
  }

  // Merges the pass's mean and squared deviations into those of the passes before it. The whole block calls
  // it.
  __device__ void measure() {
    const int width = job_.stem.width;
    const auto count = static_cast<float>(min(kPassOutputs, width - first_output_));
    // Outputs past the width are zeros, and stay so.
    sum_over_tokens([&](float sum, int p, int o) { return sum + values_[p][o]; },
                    [&](int patch, float total) { shared_.pass_means[patch] = total / count; });
    sum_over_tokens(
        [&](float sum, int p, int o) {
          const float deviation =
              fmaf(is_output(o) ? -1.0F : 0.0F, shared_.pass_means[patch(p)], values_[p][o]);
          return fmaf(deviation, deviation, sum);
        },
        [&](int patch, float squares) {
          float mean = shared_.pass_means[patch];
          if (first_output_ > 0) {
            const float shift = mean - shared_.means[patch], share = count / (first_output_ + count);
            mean = shared_.means[patch] + shift * share;
            squares += shared_.squares[patch] + shift * shift * (first_output_ * share);
          }
          shared_.means[patch] = mean;
          shared_.squares[patch] = squares;
          shared_.inverse_deviations[patch] = 1 / sqrtf(squares / width + job_.stem.epsilon);
        });
  }

  __device__ void normalise() {
#pragma unroll
    for (int o = 0; o < kOutputs; ++o) {
      const float2 norm = finish_of(o).norm;
#pragma unroll
      for (int p = 0; p < kPatches; ++p) values_[p][o] = shared_.normalised(values_[p][o], patch(p), norm);
    }
  }

  __device__ void store() const {
    if (job_.aligned_tokens) {
      store_by<4>([](float* place, const float* four) {
        *reinterpret_cast<float4*>(place) = {four[0], four[1], four[2], four[3]};
      });
    } else {
      store_by<1>([](float* place, const float* value) { *place = *value; });
    }
  }

 private:
  __device__ static int patch(int p) { return own_patch(p / 2, p % 2); }

  __device__ int first_tile() const { return first_output_ / kTileOutputs + warp_index() * kWarpTiles; }
  __device__ bool has_outputs() const { return first_tile() < job_.pointwise.tiles; }
  __device__ static int offset(int o) { return output_of(o / 2, o % 2 * 8); }
  __device__ int own_output() const {
    return first_output_ + output_of(warp_index() * kWarpTiles, own_row());
  }
  __device__ bool is_output(int o) const { return offset(o) < job_.stem.width - own_output(); }

  template <int Width, class Put>
  __device__ void store_by(const Put& put) const {
    float* token = job_.tokens + int64_t{first_patch_ + patch(0)} * job_.stem.width + own_output();
#pragma unroll
    for (int p = 0; p < kPatches; ++p, token += 4 * job_.stem.width) {
#pragma unroll
      for (int o = 0; o < kOutputs; o += Width) {
        if (4 * p < job_.patches - first_patch_ - patch(0) && is_output(o))
          put(token + offset(o), &values_[p][o]);
      }
    }
  }

  __device__ const Finish& finish_of(int o) const {
    return shared_.pass.finishes[warp_index() * kWarpOutputs + own_row() + o * 8];
  }

  // This warp's.
  __device__ void start_copying_finishes() const {
    __syncwarp();
    constexpr int kEach = kWarpOutputs / kLanes;
    auto* copies = reinterpret_cast<uint4*>(shared_.pass.finishes) + kEach * threadIdx.x;
    const auto* finishes =
        reinterpret_cast<const uint4*>(job_.pointwise.finishes) + (first_output_ + kEach * threadIdx.x);
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (has_outputs()) {
        cuda::start_copy(copies + i, finishes + i);
      } else {
        copies[i] = {};
      }
    }
    cuda::end_copy_batch();
  }

  // Folds each patch's outputs with `add`, in one order whatever the strip, and gives one lane the total.
  template <class Add, class Use>
  __device__ void sum_over_tokens(const Add& add, const Use& use) {
    float sums[kPatches] = {};
#pragma unroll
    for (int i = 0; i < kPatches * kOutputs; ++i)
      sums[i / kOutputs] = add(sums[i / kOutputs], i / kOutputs, i % kOutputs);
#pragma unroll
    for (int p = 0; p < kPatches; ++p) shared_.pass.shares[patch(p)][threadIdx.x / 4] = sums[p];
    __syncthreads();
    float total = 0;
#pragma unroll
    for (int round = 0; round < Rounds; ++round) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < Layout::kShares; i += kCrewLanes)
        sum += shared_.pass.shares[crew_patch(round)][i + crew_lane()];
      sum = crew_sum(sum);
      if (crew_lane() == round) total = sum;
    }
    if (crew_lane() < Rounds) use(crew_patch(crew_lane()), total);
    __syncthreads();
  }

  const Job& job_;
  int first_patch_;
  int first_output_;
  Layout& shared_;
  float values_[kPatches][kOutputs];
};

// Normalises the outputs of all passes but the last, where they lie.
template <class Layout>
__device__ void normalise_stored(const Job& job, int first, const Layout& shared) {
  constexpr int kAtOnce = 24;
  const int width = job.stem.width, patches = min(job.patches - first, int{Layout::kPatches});
#pragma unroll 1
  for (int output = threadIdx.x; output < job.last_pass; output += kThreads) {
    const float2 norm{job.stem.norm_weight[output], job.stem.norm_bias[output]};
#pragma unroll 1
    for (int patch = 0; patch < patches; patch += kAtOnce) {
      float* column = job.tokens + int64_t{first + patch} * width + output;
      float values[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) values[i] = patch + i < patches ? column[i * width] : 0;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (patch + i < patches) column[i * width] = shared.normalised(values[i], patch + i, norm);
      }
    }
  }
}

// From encoded features to tokens. All passes but the last wait for the norm in the tokens' place.
template <class Format, int Rounds>
__device__ void project_strip(const Job& job, int first, Shared<Format, Rounds>& shared,
                              Inputs<Rounds * kCrews> features) {
  const bool has_norm = job.stem.norm_weight != nullptr;
#pragma unroll 1
  for (int output = 0; output <= job.last_pass; output += kPassOutputs) {
    Pass<Format, Rounds> pass(job, first, output, shared);
    pass.multiply(features);
    if (has_norm) pass.measure();
    if (has_norm && output == job.last_pass) pass.normalise();
    pass.store();
  }
  if (has_norm) normalise_stored(job, first, shared);
}

}  // namespace turing::stem
