add_library(turing_cuda_loader STATIC cuda_backend.cpp)
target_link_libraries(turing_cuda_loader PUBLIC turing_compute PRIVATE ${CMAKE_DL_LIBS})
