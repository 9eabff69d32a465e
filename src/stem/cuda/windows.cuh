#pragma once

#include "stem/cuda/job.cuh"

// From pixels to shared memory. A patch's window is the patch and, where kernels overlap, its halo.
namespace turing::stem {

template <int Rounds>
class Windows {
 public:
  // Those of this crew, in the strip that starts at patch `first`.
  __device__ Windows(const Job& job, int first) : job_(job) {
#pragma unroll
    for (int round = 0; round < Rounds; ++round) {
      const unsigned patch = first + crew_patch(round), grid_row = patch / job.grid_columns;
      const unsigned image = grid_row / job.grid_rows;
      const int row = grid_row - image * job.grid_rows, column = patch - grid_row * job.grid_columns;
      // Past the last patch, a window lies wholly below its image.
      const int top = static_cast<int>(patch) < job.patches ? row * job.stem.stride - job.stem.padding
                                                            : job.images.height;
      const int left = column * job.stem.stride - job.stem.padding;
      corners_[round] = {
          job.images.pixels + (image * area() * kPlanes + int64_t{top} * job.images.width + left), top, left};
    }
  }

  // Starts to read this lane's four taps of the next chunk; after the last comes the first. Beyond the image
  // or the kernel they are zeros.
  __device__ void load_next() {
    const int kernel = job_.stem.kernel, tap = next_tap_ + crew_lane() * 4;
    int y = tap / kernel, x = tap - y * kernel;
    next_tap_ = next_tap_ + kChunk < kernel * kernel ? next_tap_ + kChunk : 0;
    if (job_.aligned_pixels) {
#pragma unroll
      for (int round = 0; round < Rounds; ++round) {
        const bool inside = is_inside(corners_[round], y, x);
        const float* line = corners_[round].pixel + (int64_t{y} * job_.images.width + x);
#pragma unroll
        for (int c = 0; c < kPlanes; ++c) {
          const auto* place = reinterpret_cast<const uint4*>(line + c * area());
          const uint4 bits = inside ? load_vector(place) : uint4{};
          float(&four)[4] = colours_[round][c];
          four[0] = __uint_as_float(bits.x), four[1] = __uint_as_float(bits.y);
          four[2] = __uint_as_float(bits.z), four[3] = __uint_as_float(bits.w);
        }
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int round = 0; round < Rounds; ++round) {
        const bool inside = is_inside(corners_[round], y, x);
        const float* line = corners_[round].pixel + (int64_t{y} * job_.images.width + x);
#pragma unroll
        for (int c = 0; c < kPlanes; ++c) colours_[round][c][i] = inside ? line[c * area()] : 0;
      }
      if (++x == kernel) x = 0, ++y;
    }
  }

  // Mixes the colours that were read, and encodes them. Floats get a scale for each patch and chunk.
  template <class Format>
  __device__ void stage(Shared<Format, Rounds>& shared, int buffer) {
    if (job_.stem.colour != nullptr) mix_colours(shared.colour);
#pragma unroll
    for (int round = 0; round < Rounds; ++round) {
      const auto& planes = colours_[round];
      float factor = kIsBytes<Format> ? shared.gain : 1;
      if constexpr (!kIsBytes<Format>) {
        const Scale scale =
            Format::scale_for(crew_max(peak_of(planes[0], peak_of(planes[1], peak_of(planes[2], 0)))));
        factor = scale.factor;
        if (crew_lane() == 0) shared.window_units[buffer][crew_patch(round)] = scale.unit;
      }
#pragma unroll
      for (int p = 0; p < kPlanes; ++p) {
        shared.plane(job_, buffer, p).template quad<typename Format::Quad>(crew_patch(round), crew_lane()) =
            Format::encode(planes[p], factor);
      }
    }
  }

 private:
  struct Corner {
    const float* pixel;  // of the first colour
    int top, left;       // negative in the padding
  };

  __device__ void mix_colours(const float (&mix)[kPlanes][4]) {
#pragma unroll
    for (int i = 0; i < 4 * Rounds; ++i) {
      auto& colours = colours_[i / 4];
      const float red = colours[0][i % 4], green = colours[1][i % 4], blue = colours[2][i % 4];
#pragma unroll
      for (int p = 0; p < kPlanes; ++p)
        colours[p][i % 4] = fmaf(mix[p][2], blue, fmaf(mix[p][1], green, mix[p][0] * red));
    }
  }

  __device__ int64_t area() const { return int64_t{job_.images.height} * job_.images.width; }

  __device__ bool is_inside(const Corner& corner, int y, int x) const {
    return y < job_.stem.kernel &&
           static_cast<unsigned>(corner.top + y) < static_cast<unsigned>(job_.images.height) &&
           static_cast<unsigned>(corner.left + x) < static_cast<unsigned>(job_.images.width);
  }

  const Job& job_;
  int next_tap_ = 0;
  Corner corners_[Rounds];
  float colours_[Rounds][kPlanes][4];
};

}  // namespace turing::stem
