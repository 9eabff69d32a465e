# The module's own sources, compiled for the processor against the emulator.
set(module ${PROJECT_SOURCE_DIR}/src/compute/cuda)
file(GLOB host CONFIGURE_DEPENDS ${module}/*.cpp emulator/*.cpp)
list(FILTER host EXCLUDE REGEX "/(cuda_backend|module).cpp$")
file(GLOB kernels CONFIGURE_DEPENDS ${module}/kernels/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX
  COMPILE_OPTIONS "-O1;-fno-strict-aliasing;-Wno-unknown-pragmas")
# Fortifying forbids jumps between stacks.
set_source_files_properties(emulator/fibers.cpp PROPERTIES COMPILE_OPTIONS -U_FORTIFY_SOURCE)
add_library(turing_emulated_cuda STATIC ${host} ${kernels})
turing_join_sources(turing_emulated_cuda)
target_include_directories(turing_emulated_cuda BEFORE PUBLIC emulator)
target_link_libraries(turing_emulated_cuda PUBLIC turing_compute)
# AddressSanitizer cannot follow the fibers' stacks; the emulator guards the ends of allocations itself.
target_compile_options(turing_emulated_cuda PRIVATE -fno-sanitize=address,thread)

# The Python tests give this to a probe in place of the real module.
add_library(turing_emulated_module MODULE ${module}/module.cpp)
target_link_libraries(turing_emulated_module PRIVATE turing_emulated_cuda)

turing_test(cuda turing_cuda_loader turing_emulated_cuda turing_operation_suite turing_engine turing_cpu)
add_dependencies(cuda_test turing_emulated_module)
