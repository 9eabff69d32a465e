turing_test(stem turing_stem)

# An inline function emitted by one of these could be linked into code that every processor runs.
foreach(isa ${TURING_ISAS})
  if(TURING_FLAGS_${isa})
    add_test(NAME stem.KernelsShareNoCode/${isa}
      COMMAND sh -c "${CMAKE_NM} -C \"$0\" > ${isa}.symbols && ! grep ' W ' ${isa}.symbols" $<TARGET_OBJECTS:turing_stem_${isa}>)
  endif()
endforeach()
