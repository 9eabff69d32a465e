# The x86 kernels again, with SIMDe for their intrinsics, so that any processor tests them.
foreach(isa avx512 avx2)
  turing_kernels(emulated_${isa} ${isa} -Og)
  target_include_directories(turing_emulated_${isa} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_definitions(turing_emulated_${isa} PRIVATE TURING_INTRINSICS="compute/cpu/emulated_intrinsics.hpp")
endforeach()

turing_test(cpu turing_cpu turing_operation_suite turing_emulated_avx512 turing_emulated_avx2)

# An inline function emitted by one of these could be linked into code that every processor runs.
if(TARGET turing_avx512)
  add_test(NAME cpu.KernelsShareNoCode COMMAND sh -c "${CMAKE_NM} -C \"$@\" > symbols && ! grep ' W ' symbols" sh
    $<TARGET_OBJECTS:turing_avx512> $<TARGET_OBJECTS:turing_avx2>)
endif()
