turing_test(runtime turing_runtime turing_cpu)
