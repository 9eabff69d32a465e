# The instruction sets that CPU kernels are compiled for, and the flags of each.
set(TURING_ISAS portable)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  list(APPEND TURING_ISAS avx2 avxvnni avx512)
  set(TURING_FLAGS_avx2 -mavx2 -mfma -mf16c)
  set(TURING_FLAGS_avxvnni -mavxvnni -mavx2 -mfma -mf16c)
  set(TURING_FLAGS_avx512 -mavx512vnni -mavx512bw -mavx512vl -mavx512dq -mfma -mf16c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  list(APPEND TURING_ISAS neon)
  set(TURING_FLAGS_neon -march=armv8.2-a+dotprod)
endif()

# turing_NAME, a copy of `source` for ISA, which exports the table NAME_kernels. Other arguments are flags.
function(turing_kernels name isa source)
  add_library(turing_${name} OBJECT ${source})
  target_include_directories(turing_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(turing_${name} PRIVATE TURING_ISA_${isa} TURING_KERNELS=${name}_kernels)
  # GCC 12's own AVX-512 header trips the first two warnings.
  target_compile_options(turing_${name} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized> -Wno-psabi -fno-math-errno ${ARGN})
endfunction()
