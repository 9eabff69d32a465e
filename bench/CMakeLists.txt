add_executable(kernel_bench kernels.cpp)
target_link_libraries(kernel_bench PRIVATE turing_cpu turing_test_support)

add_executable(depth_bench depth.cpp)
target_link_libraries(depth_bench PRIVATE turing_models turing_cpu turing_cuda_loader)

add_executable(gpu_bench gpu.cpp)
target_link_libraries(gpu_bench PRIVATE turing_models turing_cuda_loader turing_test_support)

add_executable(encoder_bench encoder.cpp)
target_link_libraries(encoder_bench PRIVATE turing_models turing_cuda_loader)

add_executable(expert_replay expert_replay.cpp)
target_link_libraries(expert_replay PRIVATE turing_compute)

add_executable(parcel_bench parcels.cpp)
target_link_libraries(parcel_bench PRIVATE turing_runtime)
