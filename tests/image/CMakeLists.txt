turing_probe(image turing_runtime)
target_compile_options(image_probe PRIVATE -O0)
