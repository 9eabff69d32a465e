turing_test(models turing_models turing_cpu)
turing_probe(logits turing_models turing_cpu turing_cuda_loader)
target_include_directories(logits_probe PRIVATE ${PROJECT_SOURCE_DIR}/tests)
turing_probe(pooled turing_runtime)
