#pragma once

#include <map>
#include <memory>
#include <span>

#include "base/thread_pool.hpp"
#include "compute/cuda/cufile.hpp"
#include "compute/cuda/direct_storage.hpp"
#include "formats/matrix_source.hpp"

namespace turing::cuda {

// Reads rows from their file straight into the device's memory. It never fails: a file that gives any trouble
// is left to ordinary reads from then on, and those name the cause, if there is one.
class DirectReader {
 public:
  // A disk moves whole blocks, so a buffer needs room for two beside the rows.
  static constexpr size_t kBlockBytes = 4096;

  struct Options {
    DirectStorage use = direct_storage();
    const CuFile* (*open)() = open_cufile;
    uint64_t least_file_bytes = 1 << 30;  // a smaller one is read in less time than cuFile takes to start
  };

  explicit DirectReader(const Options& options) : options_(options) {}
  DirectReader(const DirectReader&) = delete;
  ~DirectReader();

  bool suits(const MatrixSource& source);
  // For a source that suits. Returns where in `buffer` the rows begin, or null. `buffer` is a whole
  // allocation, which nothing enqueued is using, and which outlives this.
  const std::byte* read(const MatrixSource& source, int first_row, int rows, std::span<std::byte> buffer,
                        ThreadPool& readers);

 private:
  struct Opened {
    int descriptor = -1;
    void* handle = nullptr;
    bool works = false;
  };

  Opened open(const File& file);

  Options options_;
  const CuFile* cufile_ = nullptr;
  std::map<std::shared_ptr<const File>, Opened> files_;
  std::map<const std::byte*, bool> buffers_;  // whether cuFile took each
};

}  // namespace turing::cuda
