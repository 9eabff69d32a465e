#pragma once

#include <cuda_runtime.h>

#include <cstdint>

// All of the PTX. The tests' emulator has a header of the same name, which says in C++ what each does.
namespace turing::cuda {

// Two 16-bit floats, the first in the low bits.
using Pair = uint32_t;

template <class T>
__device__ T* dynamic_shared() {
  extern __shared__ __align__(1024) unsigned char bytes[];
  return reinterpret_cast<T*>(bytes);
}

// From sm_90 on, a kernel starts while those before it still run. Until `await_inputs` returns it may
// read only weights and the batch, and write nothing. At least one of its blocks must call it.
__device__ inline void start_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Whole 16-byte words, from sm_90 on.
__device__ inline void prefetch_range([[maybe_unused]] const void* start, [[maybe_unused]] uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#endif
}

#if __CUDA_ARCH__ >= 800
#define TURING_LOAD_ONCE(rest)                                             \
  "{.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;" \
  "ld.global.nc.L1::no_allocate.L2::cache_hint" rest ", policy;}"
#else
#define TURING_LOAD_ONCE(rest) "ld.global.nc.L1::no_allocate" rest ";"
#endif

// Loads of constants that a step reads once. They leave the caches to activations, pages and code.
__device__ inline uint32_t load_once(const uint32_t* from) {
  uint32_t value;
  asm volatile(TURING_LOAD_ONCE(".u32 %0, [%1]") : "=r"(value) : "l"(from));
  return value;
}

__device__ inline uint2 load_once(const uint2* from) {
  uint2 value;
  asm volatile(TURING_LOAD_ONCE(".v2.u32 {%0, %1}, [%2]") : "=r"(value.x), "=r"(value.y) : "l"(from));
  return value;
}

__device__ inline uint4 load_once(const uint4* from) {
  uint4 value;
  asm volatile(TURING_LOAD_ONCE(".v4.u32 {%0, %1, %2, %3}, [%4]")
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(from));
  return value;
}

// Global to shared memory. After `await_copies`, all but the last `Pending` of this thread's batches are
// there.
__device__ inline void start_copy(uint4* to, const uint4* from) {
#if __CUDA_ARCH__ >= 800
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from) : "memory");
#else
  *to = *from;
#endif
}

__device__ inline void end_copy_batch() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int Pending>
__device__ void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
#if __CUDA_ARCH__ == 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // for `start_mma`
#endif
}

// (bits & mask) | set, in one instruction, which the compiler does not find for two constants.
__device__ inline uint32_t mask_and_set(uint32_t bits, uint32_t mask, uint32_t set) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(bits), "r"(mask), "r"(set));
  return result;
}

// Within two units of the last place; results below 2^-126 are 0.
__device__ inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline Pair to_pair(float first, float second) {
  Pair pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
#else
  asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
      : "=r"(pair)
      : "f"(first), "f"(second));
#endif
  return pair;
}

__device__ inline float first_of(Pair pair) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<uint16_t>(pair)));
  return value;
}

__device__ inline Pair subtract_pairs(Pair a, Pair b) {
  asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

__device__ inline Pair multiply_pairs(Pair a, Pair b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

__device__ inline Pair multiply_add_pairs(Pair a, Pair b, Pair c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// All lanes get it.
__device__ inline uint32_t largest_of_lanes(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0U, value);
#else
  for (int step = 1; step < 32; step *= 2) value = max(value, __shfl_xor_sync(~0U, value, step));
  return value;
#endif
}

// Of a warp's 8 by 8 numbers, where lane 4 * r + c holds columns 2 * c and 2 * c + 1 of row r.
__device__ inline Pair transposed(Pair pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// A warp's sums[16, 8] += a[16, 16] * b[8, 16]^T. Lane 4 * r + c holds a quarter of row r of `b`, the
// same quarter of rows r (x, z) and r + 8 (y, w) of `a`, and columns 2 * c and 2 * c + 1 of those two
// rows of `sums`.
__device__ inline void mma(float (&sums)[4], uint4 a, Pair b0, Pair b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#else
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#endif
}

#define TURING_MMA_BYTES(shape, type) "mma.sync.aligned." shape ".row.col.s32." type ".u8.s32 "
#define TURING_MMA_8_ROWS(type)                                           \
  asm(TURING_MMA_BYTES("m8n8k16", type) "{%0, %1}, {%2}, {%3}, {%0, %1};" \
      : "+r"(sums[side][0]), "+r"(sums[side][1])                          \
      : "r"(a[side]), "r"(b))
#define TURING_MMA_16_ROWS(type)                                                               \
  asm(TURING_MMA_BYTES("m16n8k16", type) "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
      : "+r"(sums[0][0]), "+r"(sums[0][1]), "+r"(sums[1][0]), "+r"(sums[1][1])                 \
      : "r"(a[0]), "r"(a[1]), "r"(b))

// For each side, a warp's sums[8, 8] += a[8, 16] * b[8, 16]^T in integers. Lane 4 * r + c holds bytes 4 * c
// to 4 * c + 3 of row r of `a` and of `b`, and columns 2 * c and 2 * c + 1 of row r of `sums`. The bytes of
// `b` have no sign.
template <bool IsSigned, int Sides>
__device__ void mma_bytes(int (&sums)[Sides][2], const uint32_t (&a)[Sides], uint32_t b) {
#if __CUDA_ARCH__ >= 800
  constexpr bool kTakesBoth = Sides == 2;
#else
  constexpr bool kTakesBoth = false;
#endif
  if constexpr (kTakesBoth) {
    if constexpr (IsSigned) TURING_MMA_16_ROWS("s8");
    if constexpr (!IsSigned) TURING_MMA_16_ROWS("u8");
  } else {
#pragma unroll
    for (int side = 0; side < Sides; ++side) {
      if constexpr (IsSigned) TURING_MMA_8_ROWS("s8");
      if constexpr (!IsSigned) TURING_MMA_8_ROWS("u8");
    }
  }
}

// On sm_90 alone, four neighbouring warps multiply together, and while they do something else. It is the
// only way to the full rate of its tensor cores.
#if __CUDA_ARCH__ == 900
constexpr bool has_warpgroups() { return true; }
#define TURING_WARPGROUP_ASM(...) asm volatile(__VA_ARGS__)
#else
constexpr bool has_warpgroups() { return false; }
#define TURING_WARPGROUP_ASM(...)
#endif

#define TURING_SUMS_1(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
#define TURING_SUMS_4(n) TURING_SUMS_1(n), TURING_SUMS_1(n + 1), TURING_SUMS_1(n + 2), TURING_SUMS_1(n + 3)
#define TURING_FIRST_32                                                                                  \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, " \
  "%22, %23, %24, %25, %26, %27, %28, %29, %30, %31"

// Starts an `mma` of `a` with each group of eight tokens in shared memory. Groups are 2048 bytes apart and
// tokens 128; a token's b0 and b1 are the 16 bytes at b[0] and b[1], with the low three bits of that index
// flipped by the token's.
template <int Groups>
__device__ void start_mma(float (&sums)[Groups][4], uint4 a, const uint4* b) {
  [[maybe_unused]] const uint64_t descriptor =
      (__cvta_generic_to_shared(b) & 0x3ffff) >> 4 | 1ULL << 16 | 2048ULL / 16 << 32 | 1ULL << 62;
  if constexpr (Groups == 8) {
    TURING_WARPGROUP_ASM("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" TURING_FIRST_32
                         "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 0;"
                         : TURING_SUMS_4(0), TURING_SUMS_4(4)
                         : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor));
  } else {
    static_assert(Groups == 16);
    TURING_WARPGROUP_ASM(
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" TURING_FIRST_32
        ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, "
        "%51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, {%64, %65, %66, %67}, %68, 1, 1, "
        "1, 0;"
        : TURING_SUMS_4(0), TURING_SUMS_4(4), TURING_SUMS_4(8), TURING_SUMS_4(12)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor));
  }
}

// Keep the compiler from moving a register's other uses across the calls below.
__device__ inline void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
__device__ inline void pin(uint4& a) {
  asm volatile("" : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w)::"memory");
}

__device__ inline void begin_mma_batch() { TURING_WARPGROUP_ASM("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void end_mma_batch() {
  TURING_WARPGROUP_ASM("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending>
__device__ void await_mmas() {
  TURING_WARPGROUP_ASM("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

}  // namespace turing::cuda
