turing_test(runtime turing_runtime)
