turing_test(cpu turing_cpu turing_operation_suite)

# The x86 kernels again, with SIMDe for their intrinsics, so that any x86 processor tests them.
if(TARGET turing_avx512)
  foreach(isa avx512 avx2)
    turing_kernels(emulated_${isa} ${isa} ${PROJECT_SOURCE_DIR}/src/compute/cpu/kernels/kernels.cpp -Og)
    target_include_directories(turing_emulated_${isa} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    target_compile_definitions(turing_emulated_${isa} PRIVATE TURING_INTRINSICS="compute/cpu/emulated_intrinsics.hpp")
    target_link_libraries(cpu_test PRIVATE turing_emulated_${isa})
  endforeach()
  turing_kernels(recurrence_emulated_avx512 avx512 ${PROJECT_SOURCE_DIR}/src/compute/cpu/kernels/recurrence.cpp -Og)
  target_include_directories(turing_recurrence_emulated_avx512 PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_definitions(turing_recurrence_emulated_avx512 PRIVATE TURING_INTRINSICS="compute/cpu/emulated_intrinsics.hpp")
  target_link_libraries(cpu_test PRIVATE turing_recurrence_emulated_avx512)
endif()

# An inline function emitted by one of these could be linked into code that every processor runs.
foreach(isa avx512 avxvnni avx2 neon recurrence_avx512 recurrence_avxvnni recurrence_avx2 recurrence_neon
            latent_avx512 latent_avxvnni latent_avx2 latent_neon)
  if(TARGET turing_${isa})
    add_test(NAME cpu.KernelsShareNoCode/${isa}
      COMMAND sh -c "${CMAKE_NM} -C \"$0\" > ${isa}.symbols && ! grep ' W ' ${isa}.symbols" $<TARGET_OBJECTS:turing_${isa}>)
  endif()
endforeach()
