file(GLOB sources CONFIGURE_DEPENDS *.cpp *.hpp)
add_library(turing_cli OBJECT ${sources})
turing_join_sources(turing_cli)
target_include_directories(turing_cli PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(turing_cli PRIVATE fmt::fmt nlohmann_json::nlohmann_json CLI11::CLI11 PkgConfig::libedit)
# CLI11 is slow to optimise, and runs once.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0
                            COMPILE_DEFINITIONS TURING_VERSION="${PROJECT_VERSION}")

add_executable(turing)
target_link_libraries(turing PRIVATE turing_cli turing_server turing_fit turing_convert turing_cpu)
