find_package(CLI11 REQUIRED)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

file(GLOB sources CONFIGURE_DEPENDS *.cpp *.hpp)
add_executable(turing ${sources})
target_link_libraries(turing PRIVATE turing_server turing_fit turing_convert turing_cpu CLI11::CLI11 PkgConfig::libedit)
# CLI11 is slow to optimise, and runs once.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0
                            COMPILE_DEFINITIONS TURING_VERSION="${PROJECT_VERSION}")
