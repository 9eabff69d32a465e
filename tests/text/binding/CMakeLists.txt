turing_probe(binding turing_binding)
target_include_directories(binding_probe PRIVATE ${PROJECT_SOURCE_DIR}/tests)
