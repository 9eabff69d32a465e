# Linked into each back end's tests, which instantiate it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(turing_operation_suite OBJECT ${sources})
turing_join_sources(turing_operation_suite)
target_compile_options(turing_operation_suite PRIVATE -O1)
target_link_libraries(turing_operation_suite PUBLIC turing_compute turing_test_support)
