# The library turing_NAME, from the sources of the current folder and of its FOLDERS.
function(turing_library name)
  cmake_parse_arguments(arg "" "" "FOLDERS;PUBLIC;PRIVATE" ${ARGN})
  list(TRANSFORM arg_FOLDERS APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp *.hpp ${arg_FOLDERS})
  add_library(turing_${name} STATIC ${sources})
  set_target_properties(turing_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(turing_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(turing_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# The executable NAME_test, from the current folder's *_test.cpp, linked with the other arguments.
function(turing_test name)
  file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
  add_executable(${name}_test ${sources})
  target_compile_options(${name}_test PRIVATE -O0)  # GoogleTest's macros are slow to optimise
  target_link_libraries(${name}_test PRIVATE turing_test_support GTest::gmock_main ${ARGN})
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
endfunction()

# The executable NAME_probe, through which the Python tests reach a library.
function(turing_probe name)
  add_executable(${name}_probe ${name}_probe.cpp)
  target_compile_options(${name}_probe PRIVATE -O1)
  target_link_libraries(${name}_probe PRIVATE ${ARGN})
endfunction()
