# Lets the source FOR include AS, which holds an initialiser, {"name", "bytes"sv}, for each file of `folder`.
# It is written while configuring, so that the linter finds it without a build.
function(turing_embed folder)
  cmake_parse_arguments(arg "" "AS;FOR" "" ${ARGN})
  file(GLOB paths CONFIGURE_DEPENDS ${folder}/*.*)
  list(FILTER paths INCLUDE REGEX "/[a-z_]+\\.[a-z]+$")  # not an editor's backups
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${paths})
  set(initialisers "")
  foreach(path ${paths})
    cmake_path(GET path FILENAME name)
    file(READ ${path} hex HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${hex}")
    string(APPEND initialisers "{\"${name}\", \"${bytes}\"sv},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${arg_AS} CONTENT "@initialisers@" @ONLY)
  set_source_files_properties(${arg_FOR} PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
