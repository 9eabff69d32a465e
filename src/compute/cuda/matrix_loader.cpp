#include "compute/cuda/matrix_loader.hpp"

#include <algorithm>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace turing::cuda {

TiledMatrix::~TiledMatrix() {
  if (loader != nullptr) loader->abandon(*this);
}

const Tiles& tiles_of(const Matrix& matrix) {
  const auto& tiled = static_cast<const TiledMatrix&>(matrix);
  if (tiled.loader != nullptr) tiled.loader->await(tiled);
  invariant(tiled.tiles.data != nullptr, "a matrix that a kernel reads is on the GPU");
  return tiled.tiles;
}

std::unique_ptr<TiledMatrix> MatrixLoader::load(const MatrixSource& source) {
  auto matrix = std::make_unique<TiledMatrix>(source.type, source.rows, source.columns);
  const int chunks = divide_up(source.columns, kChunkColumns);
  matrix->memory = slabs_.take(matrix_footprint(source.type, source.rows, source.columns));
  matrix->tiles = {matrix->memory.get(), source.type, source.rows, chunks};

  if (!uploader_) uploader_.emplace(device_);
  if (!defers_) {
    send(*matrix, source);
  } else if (!thread_.joinable()) {
    thread_ = std::thread(&MatrixLoader::work, this);
  }
  const std::lock_guard lock(mutex_);
  if (defers_) queue_.push_back({matrix.get(), source});
  matrix->loader = this;
  ++unsettled_;
  is_paused_ = false;
  changed_.notify_all();
  return matrix;
}

bool MatrixLoader::finish() {
  if (!uploader_) return true;
  if (const std::lock_guard lock(mutex_); defers_ && unsettled_ > 0) return false;
  stop();
  if (first_failure_) std::rethrow_exception(std::exchange(first_failure_, nullptr));
  return true;
}

void MatrixLoader::without_waiting(FunctionRef<void()> enqueue) {
  waits_ = false;
  try {
    enqueue();
  } catch (...) {
    waits_ = true;
    throw;
  }
  waits_ = true;
}

void MatrixLoader::await(const TiledMatrix& matrix) {
  if (!waits_) return;
  std::unique_lock lock(mutex_);
  if (!matrix.is_settled) {
    // Those that were loaded after it are likely to be needed after it, and those before it not at all.
    std::rotate(queue_.begin(), find(matrix), queue_.end());
    is_paused_ = false;
    changed_.notify_all();
    await_settling(matrix, lock);
  }
  if (matrix.failure) std::rethrow_exception(matrix.failure);
}

void MatrixLoader::abandon(const TiledMatrix& matrix) {
  std::unique_lock lock(mutex_);
  if (matrix.is_settled) return;
  is_paused_ = true;  // or a model that is being dropped would wait for each of its matrices in turn
  const auto queued = find(matrix);
  if (queued == queue_.end()) return await_settling(matrix, lock);
  queue_.erase(queued);
  --unsettled_;
}

std::deque<MatrixLoader::Queued>::iterator MatrixLoader::find(const TiledMatrix& matrix) {
  return std::ranges::find(queue_, &matrix, &Queued::matrix);
}

void MatrixLoader::await_settling(const TiledMatrix& matrix, std::unique_lock<std::mutex>& lock) {
  if (defers_) return changed_.wait(lock, [&] { return matrix.is_settled; });
  lock.unlock();
  uploader_->drain();
}

void MatrixLoader::send(TiledMatrix& matrix, const MatrixSource& source) {
  uploader_->send(matrix.tiles, source,
                  [this, &matrix](std::exception_ptr failure) { settle(matrix, std::move(failure)); });
}

void MatrixLoader::settle(TiledMatrix& matrix, std::exception_ptr failure) {
  const std::lock_guard lock(mutex_);
  if (!defers_ && !first_failure_) first_failure_ = failure;
  matrix.failure = std::move(failure);
  matrix.is_settled = true;
  --unsettled_;
  changed_.notify_all();
}

void MatrixLoader::work() {
  const auto has_work = [&] { return !queue_.empty() && !is_paused_; };
  while (true) {
    std::unique_lock lock(mutex_);
    if (!has_work()) {
      lock.unlock();
      uploader_->drain();
      lock.lock();
    }
    changed_.wait(lock, [&] { return is_stopping_ || has_work(); });
    if (is_stopping_) return;
    const Queued next = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    try {
      send(*next.matrix, next.source);
    } catch (...) {
      settle(*next.matrix, std::current_exception());
    }
  }
}

void MatrixLoader::stop() {
  if (thread_.joinable()) {
    std::unique_lock lock(mutex_);
    is_stopping_ = true;
    changed_.notify_all();
    lock.unlock();
    thread_.join();
    is_stopping_ = false;
  }
  uploader_.reset();
}

}  // namespace turing::cuda
