turing_library(compute FOLDERS reference PUBLIC turing_formats)
add_subdirectory(cuda)
