# One test, of the kernel's source under the emulator and of the kernel itself.
set(kernel ${PROJECT_SOURCE_DIR}/src/stem/cuda/embed.cu)
set_source_files_properties(${kernel} PROPERTIES LANGUAGE CXX
  COMPILE_OPTIONS "-O1;-fno-strict-aliasing;-Wno-unknown-pragmas;-fno-sanitize=address,thread")
turing_test(emulated_stem turing_emulated_cuda turing_stem)
target_sources(emulated_stem_test PRIVATE ${kernel})
target_include_directories(emulated_stem_test BEFORE PRIVATE ${PROJECT_SOURCE_DIR}/tests/compute/cuda/emulator)

if(TARGET turing_stem_cuda)
  add_executable(gpu_stem_test embed_test.cpp)
  set_target_properties(gpu_stem_test PROPERTIES EXPORT_COMPILE_COMMANDS OFF)  # or it is linted twice
  target_compile_options(gpu_stem_test PRIVATE -O0)
  target_include_directories(gpu_stem_test SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_link_libraries(gpu_stem_test PRIVATE GTest::gmock_main turing_stem_cuda turing_stem)
  gtest_discover_tests(gpu_stem_test TEST_PREFIX gpu_stem. DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
endif()
