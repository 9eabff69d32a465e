// Times an image encoder on the GPU, from a square tile's bytes to its tokens on the host. For gpu_vision.py.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>

#include "base/error.hpp"
#include "compute/cuda/cuda_backend.hpp"
#include "formats/checkpoint.hpp"
#include "models/model.hpp"

namespace {

using namespace turing;

constexpr int kRows = 512;
constexpr int kContext = 4096;

void run(const char* folder, const char* pixels_path, const char* tokens_path) {
  const auto backend = make_cuda_backend();
  const auto model = load_model(*open_checkpoint(folder), *backend);
  model->reserve({kRows, 1, 1, kContext}, kContext / kPageTokens);
  ImageEncoder* encoder = model->image_encoder();
  if (encoder == nullptr) fail("{} has no image encoder", folder);
  const std::string pixels = read_file(pixels_path, 1 << 26);
  Bitmap tile;
  tile.width = tile.height = static_cast<int>(std::sqrt(pixels.size() / 3));
  tile.rgb.assign(pixels.begin(), pixels.end());

  std::vector<float> tokens;
  std::vector<double> times(11);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    encoder->begin(tile);
    encoder->advance(INT64_MAX);
    tokens = encoder->take();
    time = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  fmt::print("{:.2f}\n", times[times.size() / 2]);
  std::ofstream(tokens_path, std::ios::binary)
      .write(reinterpret_cast<const char*>(tokens.data()), std::ssize(tokens) * int{sizeof(float)});
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4) fail("usage: encoder_bench MODEL RGB_IN FLOATS_OUT");
    run(argv[1], argv[2], argv[3]);
  } catch (const Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
