# The tests' Python can load neither another processor's code nor a sanitizer's.
set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
if(EXISTS ${Python_EXECUTABLE} AND NOT CMAKE_CROSSCOMPILING AND NOT TURING_SANITIZE)
  add_subdirectory(${PROJECT_SOURCE_DIR}/python ${PROJECT_BINARY_DIR}/python)
endif()
