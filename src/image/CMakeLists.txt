pkg_check_modules(image_libraries REQUIRED IMPORTED_TARGET libcrypto)
turing_library(image FOLDERS families PUBLIC turing_models PRIVATE PkgConfig::image_libraries ${CMAKE_DL_LIBS})
set_source_files_properties(resample.cpp PROPERTIES COMPILE_OPTIONS -O3)
add_subdirectory(vips)
