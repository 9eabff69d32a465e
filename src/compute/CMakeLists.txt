turing_library(compute FOLDERS reference PUBLIC turing_formats)
add_subdirectory(cuda)
add_subdirectory(cpu)
