# A module, because libvips brings a hundred libraries that most runs never need, and a worker for PDFs.
pkg_check_modules(vips IMPORTED_TARGET vips>=8.13)
if(NOT vips_FOUND)
  message(STATUS "No image module: it needs libvips")
  return()
endif()
add_library(turing_vips_decoder OBJECT colour.cpp libvips.cpp stream.cpp vips_decoder.cpp)
target_link_libraries(turing_vips_decoder PUBLIC turing_base PkgConfig::vips)

add_library(turing_vips MODULE)
target_link_libraries(turing_vips PRIVATE turing_vips_decoder)
target_link_options(turing_vips PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)

add_executable(turing_pdf pdf_worker.cpp)
target_link_libraries(turing_pdf PRIVATE turing_vips_decoder)
string(COMPARE NOTEQUAL "${TURING_SANITIZE}" "" is_sanitized)  # its commas would split an expression
target_compile_definitions(turing_pdf PRIVATE TURING_IS_SANITIZED=$<BOOL:${is_sanitized}>)

add_dependencies(turing_image turing_vips turing_pdf)
