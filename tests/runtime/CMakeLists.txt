turing_test(runtime turing_runtime turing_fit turing_cpu)
