// Products of a few tokens, which take as long as reading the weights. A block takes one panel and up
// to sixteen tokens. Its warps share out the chunks, each streaming its own through registers, and their
// sums are added in order.
#include "compute/cuda/kernels/panel.cuh"

namespace turing::cuda {
namespace {

constexpr int kMaxWarps = 16;
constexpr int kPrefetchedBytes = 2048;  // by a warp at once
constexpr int kBlockTokens = 2 * kGroupTokens;
static_assert(kNarrowTokens == 2 * kBlockTokens);

template <class Tile, int Groups>
__global__ void __launch_bounds__(kMaxWarps* kLanes, 1)
    narrow_kernel(const __grid_constant__ Product product) {
  using Shares = typename Panel<Tile>::Shares;
  // Chunks in flight, as registers allow.
  constexpr int kDepth =
      sizeof(Shares) <= (Groups == 1 ? 144 : 112) && !std::is_same_v<Tile, TileQ3_K> ? 2 : 1;
  start_next_kernel();
  const int halves = product.input.tokens > kBlockTokens;  // then neighbouring blocks share a panel
  const Panel<Tile> panel(product, blockIdx.x >> halves);
  const Fragments& input = product.input;
  const int first_token = (blockIdx.x & halves) * kBlockTokens,
            tokens = min(input.tokens - first_token, kBlockTokens);
  const int lane = lane_index(), warp = warp_index(), warps = warp_count();

  Shares ring[kDepth];
#pragma unroll
  for (int slot = 0; slot < kDepth; ++slot) {
    if (warp + slot * warps < input.chunks) ring[slot] = panel.load(warp + slot * warps);
  }
  for (uint32_t at = (blockIdx.x * warps + warp) * kPrefetchedBytes;
       lane == 0 && at + kPrefetchedBytes <= product.ahead.size(); at += gridDim.x * warps * kPrefetchedBytes)
    prefetch_range(&product.ahead[at], kPrefetchedBytes);
  await_inputs();

  // Lanes without a token repeat the last one, which costs no traffic, or multiply what is never written.
  const uint4* fragments = fragment_of(input, first_token + min(lane / 4, tokens - 1), lane % 4 * 32);
  const float scale = input.scales[first_token + lane];

  float sums[2][Groups][4] = {};
  for (int first = warp; first < input.chunks; first += kDepth * warps) {
#pragma unroll
    for (int slot = 0; slot < kDepth; ++slot) {
      const int chunk = first + slot * warps;
      if (chunk >= input.chunks) break;
      multiply_chunk<Tile>(sums, ring[slot], [&](int group, int quarter) {
        return (fragments + (group * input.chunks + chunk) * kGroupFragments)[quarter * kLanes];
      });
      if (chunk + kDepth * warps < input.chunks) ring[slot] = panel.load(chunk + kDepth * warps);
    }
  }

  constexpr int kOutputs = Groups * kGroupTokens * kTileRows;
  float2* shared = dynamic_shared<float2>();  // [warp][token][row]
#pragma unroll
  for (int group = 0; group < Groups; ++group) {
    const int token = group * kGroupTokens + lane % 4 * 2;
    const float2 scales{__shfl_sync(~0U, scale, token), __shfl_sync(~0U, scale, token + 1)};
    put_group(shared + warp * kOutputs + group * kGroupTokens * kTileRows, sums, group, scales);
  }
  const float2 biases = panel.biases(threadIdx.x % kTileRows);
  __syncthreads();
  for (int output = threadIdx.x; output < tokens * kTileRows; output += blockDim.x) {
    float2 total{0, 0};
    for (int other = 0; other < warps; ++other) {
      total.x += shared[other * kOutputs + output].x;
      total.y += shared[other * kOutputs + output].y;
    }
    panel.write(first_token + output / kTileRows, output % kTileRows, {total}, biases);
  }
}

// As many as let every block be resident at once. It must not depend on the tokens: it orders the sums.
int warps_per_block(const Device& device, int panels, int chunks) {
  int warps = kMaxWarps;
  while (warps > 2 && (warps > chunks || panels * warps > device.multiprocessors * kMaxWarps)) warps /= 2;
  return warps;
}

template <class Tile, int Groups>
void launch_narrow(const Device& device, const Product& product) {
  const int panels = panel_count(product), warps = warps_per_block(device, panels, product.input.chunks);
  const int shared_bytes = warps * Groups * kGroupTokens * kTileRows * sizeof(float2);
  launch<narrow_kernel<Tile, Groups>>(
      device, {dim3(panels * divide_up(product.input.tokens, kBlockTokens)), warps * kLanes, shared_bytes},
      product);
}

}  // namespace

void multiply_narrow(const Device& device, const Product& product) {
  with_tile(product.factors[0].tiles.type, [&]<class Tile, class>() {
    if (product.input.tokens <= kGroupTokens) return launch_narrow<Tile, 1>(device, product);
    launch_narrow<Tile, 2>(device, product);
  });
}

}  // namespace turing::cuda
