# A copy of the kernels for ISA, which exports the table NAME_kernels.
function(turing_kernels name isa)
  add_library(turing_${name} OBJECT ${PROJECT_SOURCE_DIR}/src/compute/cpu/kernels/kernels.cpp)
  target_link_libraries(turing_${name} PRIVATE turing_compute)
  target_compile_definitions(turing_${name} PRIVATE TURING_ISA_${isa} TURING_KERNELS=${name}_kernels)
  # GCC 12's own AVX-512 header trips the first two warnings.
  target_compile_options(turing_${name} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized> -Wno-psabi -fno-math-errno ${ARGN})
endfunction()

turing_kernels(portable portable)
set(kernel_sets turing_portable)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  turing_kernels(avx2 avx2 -mavx2 -mfma -mf16c)
  turing_kernels(avxvnni avxvnni -mavxvnni -mavx2 -mfma -mf16c)
  turing_kernels(avx512 avx512 -mavx512vnni -mavx512bw -mavx512vl -mavx512dq -mfma -mf16c)
  list(APPEND kernel_sets turing_avx2 turing_avxvnni turing_avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  turing_kernels(neon neon -march=armv8.2-a+dotprod)
  list(APPEND kernel_sets turing_neon)
endif()

turing_library(cpu PUBLIC turing_compute PRIVATE ${kernel_sets})
target_compile_options(turing_cpu PRIVATE -O3)
