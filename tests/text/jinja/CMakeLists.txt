turing_test(jinja turing_jinja)
target_compile_definitions(jinja_test PRIVATE SNIPPETS_PATH="${CMAKE_CURRENT_SOURCE_DIR}/snippets.txt")
