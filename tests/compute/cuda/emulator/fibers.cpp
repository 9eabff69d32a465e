// A block's threads. Each has a stack, made once by makecontext; turns change by _longjmp, which unlike
// swapcontext makes no system call.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <csetjmp>

#include "base/error.hpp"
#include "base/platform.hpp"

namespace emulator {
namespace {

constexpr int kLanes = 32;
constexpr int kMaxThreads = 1024;
constexpr size_t kStackBytes = 128 << 10;

enum class State { kRunning, kAtBarrier, kDone };

struct Fiber {
  std::jmp_buf resume;
  turing::VirtualMemory stack;
  State state;
  int exchanges;
};

Fiber fibers[kMaxThreads];
std::jmp_buf scheduler;
const std::function<void()>* body = nullptr;
// A lane is at most one exchange ahead of the others.
Words offers[2][kMaxThreads];
std::vector<uint4> shared;

void yield() {
  if (_setjmp(fibers[threadIdx.x].resume) == 0) _longjmp(scheduler, 1);
}

[[noreturn]] void serve() {
  for (;;) {
    (*body)();
    fibers[threadIdx.x].state = State::kDone;
    yield();
  }
}

[[gnu::noinline]] void take_turn(int thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler) != 0) return;
  Fiber& fiber = fibers[threadIdx.x];
  if (fiber.stack.as<char>() != nullptr) _longjmp(fiber.resume, 1);
  fiber.stack = turing::VirtualMemory(kStackBytes);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack.as<char>(), .ss_size = kStackBytes};
  context.uc_link = nullptr;
  makecontext(&context, serve, 0);
  setcontext(&context);
}

// As far as its next barrier, however far behind the others are: a missing barrier shows.
void run_warp(int first, int end) {
  for (bool moved = true; moved;) {
    moved = false;
    for (int thread = first; thread < end; ++thread) {
      if (fibers[thread].state != State::kRunning) continue;
      take_turn(thread);
      moved = true;
    }
    for (int thread = first; thread < end; ++thread) {
      turing::invariant(fibers[thread].exchanges == fibers[first].exchanges,
                        "a whole warp takes part in an exchange");
    }
  }
}

void run_block(int threads) {
  for (int thread = 0; thread < threads; ++thread) fibers[thread].exchanges = 0;
  do {
    for (int thread = 0; thread < threads; ++thread) fibers[thread].state = State::kRunning;
    for (int first = 0; first < threads; first += kLanes) run_warp(first, min(first + kLanes, threads));
    for (int thread = 0; thread < threads; ++thread) {
      turing::invariant(fibers[thread].state == fibers[0].state, "a whole block reaches a barrier");
    }
  } while (fibers[0].state != State::kDone);
}

}  // namespace

const Words* exchange(const Words& own) {
  Words* round = offers[fibers[threadIdx.x].exchanges++ % 2];
  round[threadIdx.x] = own;
  yield();
  return round + threadIdx.x / kLanes * kLanes;
}

void synchronize_block() {
  fibers[threadIdx.x].state = State::kAtBarrier;
  yield();
}

void* shared_memory() { return shared.data(); }

void run_grid(dim3 blocks, dim3 threads, size_t shared_bytes, const std::function<void()>& kernel) {
  gridDim = blocks;
  blockDim = threads;
  body = &kernel;
  for (unsigned index = 0; index < blocks.x * blocks.y * blocks.z; ++index) {
    blockIdx = {index % blocks.x, index / blocks.x % blocks.y, index / blocks.x / blocks.y};
    shared.assign((shared_bytes + 15) / 16, {~0U, ~0U, ~0U, ~0U});  // NaNs
    run_block(threads.x);
  }
}

}  // namespace emulator
