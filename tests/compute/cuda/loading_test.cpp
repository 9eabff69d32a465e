#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <atomic>
#include <future>
#include <numeric>

#include "base/platform.hpp"
#include "compute/cuda/gpu_backend.hpp"
#include "compute/cuda/gpu_or_null.hpp"
#include "compute/cuda/matrix_loader.hpp"
#include "compute/reference/reference_backend.hpp"
#include "compute/rig.hpp"
#include "formats/checkpoint.hpp"
#include "formats/random_blocks.hpp"
#include "formats/tensor.hpp"
#include "models/logits.hpp"
#include "support/errors.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_model.hpp"

namespace turing::cuda {
namespace {

using enum ElementType;
using testing::ElementsAre;
using Bytes = std::vector<std::byte>;

// Copies and kernels are held back until something waits for them.
class Loading : public testing::Test {
 protected:
  Loading() { emulator::late = emulator::Late::kOtherStreams; }
  ~Loading() override { emulator::late = emulator::Late::kUrgentStreams; }

  Bytes tiled(const MatrixSource& source, size_t piece_bytes = 1 << 20,
              const DirectReader::Options& direct = {DirectStorage::kNever}) const {
    const int chunks = divide_up(source.columns, kChunkColumns);
    const DeviceMemory memory =
        device.allocate(tile_bytes(source.type) * chunks * round_up(source.rows, kPanelRows) / kTileRows);
    const std::span bytes = memory.as<std::byte>();
    Uploader uploader(device, piece_bytes, direct);
    uploader.enqueue({bytes.data(), source.type, source.rows, chunks}, source);
    uploader.finish();
    return {bytes.begin(), bytes.end()};
  }

  bool holds(const Matrix& matrix, const MatrixSource& source) const {
    const Bytes expected = tiled(source);
    return std::memcmp(tiles_of(matrix).data, expected.data(), expected.size()) == 0;
  }

  static MatrixSource too_large() {
    const auto read = [](int first, int count, std::byte* out) {
      for (int row = 0; row < count; ++row) reinterpret_cast<float*>(out)[row] = first + row == 1 ? 1e5F : 1;
    };
    return {kF32, 6, 1, read};
  }

  Device device;
  MatrixSource plain = random_matrix(kQ4_K, 75, 512, 1);
};

TEST_F(Loading, GivesTheSameTilesInPiecesOfAnySize) {
  EXPECT_EQ(tiled(plain, 7 * plain.row_bytes() + 5), tiled(plain));
  const MatrixSource shared_out = random_matrix(kF32, 9, 8192, 2);
  EXPECT_EQ(tiled(shared_out), tiled(shared_out, shared_out.row_bytes()));
  EXPECT_FAILS(tiled(plain, 100), "512 columns is too wide");
  EXPECT_FAILS(tiled(too_large(), sizeof(float)), "weights beyond 65504");
}

TEST_F(Loading, BlamesOnlyTheMatrixThatFailed) {
  const MatrixSource unreadable{kF32, 1, 1, [](int, int, std::byte*) { fail("the disk is gone"); }};
  MatrixLoader eager(device), deferring(device);
  deferring.defer();
  for (MatrixLoader* loader : {&eager, &deferring}) {
    const auto before = loader->load(plain), wrong = loader->load(too_large()), after = loader->load(plain);
    EXPECT_FAILS(tiles_of(*loader->load(unreadable)), "the disk is gone");
    EXPECT_TRUE(holds(*after, plain));
    EXPECT_FAILS(tiles_of(*wrong), "weights beyond 65504");
    EXPECT_TRUE(holds(*before, plain));
  }
  EXPECT_FAILS(eager.finish(), "weights beyond 65504");
  EXPECT_TRUE(deferring.finish());
}

TEST_F(Loading, PacksMatricesIntoFewPages) {
  const auto used = [] {
    size_t free = 0, total = 0;
    cudaMemGetInfo(&free, &total);
    return total - free;
  };
  const size_t before = used();
  const int allocations = emulator::allocations;
  Slabs slabs(device);
  std::map<std::shared_ptr<std::byte>, size_t> parts;
  size_t asked = 0;
  for (int layer = 0; layer < 24; ++layer) {
    for (const size_t bytes : {451'584, 64'512, 64'512, 451'584, 2'451'456, 2'451'456, 2'451'456}) {
      parts[slabs.take(bytes)] = bytes;
      asked += bytes;
    }
  }
  EXPECT_LT(used() - before, asked + (16 << 20));
  EXPECT_LT(emulator::allocations - allocations, 24);
  for (auto part = parts.begin(); std::next(part) != parts.end(); ++part)
    EXPECT_LE(part->first.get() + part->second, std::next(part)->first.get());
  parts.clear();
  EXPECT_EQ(used(), before);
}

// Sources that note when they are read, the first of which waits to be let go.
class DeferredLoading : public Loading {
 protected:
  DeferredLoading() { loader.defer(); }

  MatrixSource noted(int index) {
    const auto read = [this, index](int first, int count, std::byte* out) {
      order.push_back(index);
      if (index == 0) {
        began.set_value();
        gate.get_future().wait();
      }
      plain.read(first, count, out);
    };
    return {plain.type, plain.rows, plain.columns, read};
  }

  std::promise<void> began, gate;
  std::vector<int> order;
  MatrixLoader loader{device};
};

TEST_F(DeferredLoading, DropsMatricesUnread) {
  auto first = loader.load(noted(0)), second = loader.load(noted(1));
  const auto third = loader.load(noted(2));
  began.get_future().wait();
  EXPECT_FALSE(loader.finish());
  second.reset();
  gate.set_value();
  first.reset();
  EXPECT_THAT(order, ElementsAre(0));
  EXPECT_TRUE(holds(*third, plain));
  EXPECT_THAT(order, ElementsAre(0, 2));
  EXPECT_TRUE(loader.finish());
}

TEST_F(DeferredLoading, TurnsToTheMatrixThatIsNeeded) {
  std::vector<std::unique_ptr<TiledMatrix>> matrices(5);
  for (int index = 0; index < 5; ++index) matrices[index] = loader.load(noted(index));
  began.get_future().wait();
  matrices[1].reset();  // which holds the thread back until something is needed
  gate.set_value();
  for (const int index : {3, 2}) EXPECT_TRUE(holds(*matrices[index], plain));
  EXPECT_THAT(order, ElementsAre(0, 3, 4, 2));
}

// The table cannot arrive until the prompt's own operations begin.
TEST_F(DeferredLoading, CapturesDecodingBeforeTheWeightsArrive) {
  for (const bool is_readable : {true, false}) {
    const auto backend = make_gpu_backend();
    backend->defer_loading();
    std::promise<void> prompt_began;
    const auto read = [&](int first, int count, std::byte* out) {
      prompt_began.get_future().wait();
      if (!is_readable) fail("the disk is gone");
      std::iota(reinterpret_cast<float*>(out), reinterpret_cast<float*>(out) + count, 10 + first);
    };
    const auto table = backend->load({kF32, 8, 1, read});
    const auto output = backend->allocate(3);
    backend->reserve({3, 1, 1, 8});

    std::vector<int> calls;
    const auto step = [&](const std::vector<int32_t>& at) {
      const SequenceRows sequence[] = {{0, static_cast<int>(at.size()), 0}};
      const int32_t page[] = {0}, last[] = {sequence[0].row_count - 1};
      backend->step({at, at, at, sequence, page, last}, [&](const Batch& batch) {
        calls.push_back(batch.rows());
        if (batch.rows() > 1) prompt_began.set_value();
        backend->embed({output->data(), batch.rows(), 1}, *table, batch.tokens, Write::kReplace);
      });
      std::vector<float> values(at.size());
      backend->download(values, output->data());
      return values;
    };
    if (is_readable) {
      EXPECT_THAT(step({0, 1, 2}), ElementsAre(10, 11, 12));
      EXPECT_THAT(step({3}), ElementsAre(13));
      EXPECT_THAT(calls, ElementsAre(1, 1, 3));
    } else {
      EXPECT_FAILS(step({0, 1, 2}), "the disk is gone");
      EXPECT_FAILS(step({3}), "the disk is gone");
    }
  }
}

TEST(LongProducts, HaveRoomBeyondAStepsRows) {
  const auto run = [](std::unique_ptr<Backend> backend) {
    constexpr int kRows = 2 * Rig::kLimits.rows;
    Rig rig(std::move(backend));
    const Linear linear = rig.random_linear(kF16, 8, 40, 1);
    const Rows input = rig.random_rows(kRows, 40, 2), output = rig.random_rows(kRows, 8, 3);
    rig->reserve_long_products(kRows, 40);
    rig.step({{0, 0, kRows / 2}, {1, 0, kRows / 2}},
             [&](const Batch&) { rig->multiply(output, input, linear, Write::kReplace); });
    return rig.read(output);
  };
  EXPECT_THAT(run(make_gpu_backend()),
              testing::Pointwise(testing::FloatNear(0.01F), run(make_reference_backend())));
}

class DeferredModel : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Cuda, DeferredModel, testing::Values("emulated", "gpu"),
                         [](const auto& test) { return test.param; });

TEST_P(DeferredModel, GivesTheSameBitsOrNamesTheFile) {
  const auto make = [] { return GetParam() == "gpu" ? gpu_or_null() : make_gpu_backend(); };
  if (make() == nullptr) GTEST_SKIP();
  const TemporaryFolder folder;
  const auto path = folder.write("tiny.gguf", tiny_gguf({.type = kQ4_0, .layers = 1}).bytes());
  const auto run = [&](bool defers) {
    const auto backend = make();
    if (defers) backend->defer_loading();
    return run_prompts(*load_model(*open_checkpoint(path), *backend), *backend, {{5, 6, 7, 8}}, 3, 3);
  };
  EXPECT_EQ(run(true), run(false));

  const auto backend = make();
  backend->defer_loading();
  const auto checkpoint = open_checkpoint(path);
  const MatrixSource source = checkpoint->tensors().at("model.embed_tokens.weight").matrix();
  std::filesystem::resize_file(path, 0);
  const auto table = backend->load(source);
  EXPECT_FAILS(backend->embed({}, *table, {}, Write::kReplace), "tiny.gguf is truncated");
}

// Stands in for cuFile, and is as strict as a disk: whole blocks only, and into a buffer that it was shown.
struct StandIn {
  bool takes_files = true;
  std::atomic<int> reads_until_failure = INT32_MAX;
  std::atomic<int> reads = 0;
  std::map<const void*, size_t> buffers;
  int descriptor = -1;
};
StandIn* stand_in = nullptr;

const CuFile* open_stand_in() {
  static constexpr CuFile kCalls{
      [](void** handle, CuFile::Description* file) {
        if (!stand_in->takes_files) return CuFile::Status{5008, 0};
        stand_in->descriptor = file->descriptor;
        EXPECT_NE(fcntl(file->descriptor, F_GETFL) & O_DIRECT, 0);
        fcntl(file->descriptor, F_SETFL, 0);  // the emulator's memory is not aligned for the system's own
        *handle = &stand_in->descriptor;
        return CuFile::Status{};
      },
      [](void* handle) { *static_cast<int*>(handle) = -1; },
      [](const void* base, size_t bytes, int) {
        stand_in->buffers[base] = bytes;
        return CuFile::Status{};
      },
      [](const void* base) {
        stand_in->buffers.erase(base);
        return CuFile::Status{};
      },
      [](void* handle, void* base, size_t bytes, off_t file_offset, off_t buffer_offset) -> ssize_t {
        EXPECT_EQ((bytes | file_offset | buffer_offset) % 4096, 0);
        EXPECT_LE(buffer_offset + bytes, stand_in->buffers.at(base));
        if (stand_in->reads++ == stand_in->reads_until_failure) return -1;
        return pread(*static_cast<int*>(handle), static_cast<char*>(base) + buffer_offset, bytes,
                     file_offset);
      }};
  return &kCalls;
}

class DirectLoading : public Loading {
 protected:
  DirectLoading() { stand_in = &cufile; }
  ~DirectLoading() override {
    EXPECT_TRUE(cufile.buffers.empty());
    EXPECT_EQ(cufile.descriptor, -1);
  }

  // `source`, as the end of a file.
  MatrixSource stored(const MatrixSource& source, size_t offset) {
    std::string bytes(offset + source.bytes(), 'x');
    source.read(0, source.rows, reinterpret_cast<std::byte*>(&bytes[offset]));
    const auto file = std::make_shared<const File>(folder.write("weights", bytes));
    return Tensor{{"matrix", {source.rows, source.columns}, "", source.type, file, offset}}.matrix();
  }

  void SetUp() override {
    const int descriptor = reopen_uncached(stored(plain, 0).file->descriptor());
    if (descriptor < 0) GTEST_SKIP() << "the temporary folder's file system has no direct reads";
    close(descriptor);
  }

  TemporaryFolder folder;
  StandIn cufile;
  DirectReader::Options always{DirectStorage::kAlways, open_stand_in};
};

TEST_F(DirectLoading, GivesTheSameTiles) {
  MatrixSource slice = slice_rows(stored(plain, 5000), 20, 55);
  const Bytes expected = tiled(slice);
  slice.read = nullptr;
  EXPECT_EQ(tiled(slice, 11 * slice.row_bytes(), always), expected);
  EXPECT_EQ(cufile.reads, 5);

  const MatrixSource large = random_matrix(kF32, 33, 8192, 2);
  EXPECT_EQ(tiled(stored(large, 4092), large.bytes(), always), tiled(large));
  EXPECT_EQ(cufile.reads, 7);
}

TEST_F(DirectLoading, LeavesOtherSourcesToTheHost) {
  const MatrixSource floats = random_matrix(kF16, 32, 32, 2), whole = stored(floats, 0);
  for (const MatrixSource& source : {transpose(whole), separate_pairs(whole, 16), convert(whole, kQ8_0, "")})
    EXPECT_EQ(tiled(source, 1 << 20, always), tiled(source));
  EXPECT_EQ(tiled(stored(floats, 3), 1 << 20, always), tiled(floats));
  EXPECT_EQ(cufile.reads, 0);
}

TEST_F(DirectLoading, FallsBackOnAnyTrouble) {
  const MatrixSource source = stored(plain, 64);
  const size_t piece = 15 * source.row_bytes();
  EXPECT_EQ(tiled(source, piece, {DirectStorage::kAlways, []() -> const CuFile* { return nullptr; }}),
            tiled(plain));
  cufile.takes_files = false;
  EXPECT_EQ(tiled(source, piece, always), tiled(plain));
  EXPECT_EQ(cufile.reads, 0);

  cufile.takes_files = true;
  cufile.reads_until_failure = 2;
  EXPECT_EQ(tiled(source, piece, always), tiled(plain));
  EXPECT_EQ(cufile.reads, 3);

  std::filesystem::resize_file(source.file->path(), source.file->size() - 1);
  EXPECT_FAILS(tiled(source, piece, always), "weights is truncated");
}

TEST_F(DirectLoading, IsOnlyForLargeFilesThatAreNotCached) {
  const MatrixSource source = stored(plain, 64);
  const auto suits = [&](uint64_t least_file_bytes) {
    return DirectReader({DirectStorage::kWhereFaster, open_stand_in, least_file_bytes}).suits(source);
  };
  EXPECT_FALSE(suits(0));
  const int descriptor = source.file->descriptor();
  if (struct statfs system{}; fstatfs(descriptor, &system) != 0 || system.f_type == TMPFS_MAGIC)
    GTEST_SKIP() << "the temporary folder is in memory";
  fdatasync(descriptor);
  drop_from_cache(descriptor, 0, 0);
  EXPECT_TRUE(suits(0));
  EXPECT_FALSE(suits(source.file->size() + 1));
}

TEST(DirectStorage, FollowsItsVariable) {
  const auto with = [](const char* value) {
    setenv("TURING_CUFILE", value, 1);
    return direct_storage();
  };
  EXPECT_EQ(with("on"), DirectStorage::kAlways);
  EXPECT_EQ(with("off"), DirectStorage::kNever);
  EXPECT_FAILS(with("1"), "TURING_CUFILE must be on or off");
  unsetenv("TURING_CUFILE");
}

}  // namespace
}  // namespace turing::cuda
