turing_test(fit turing_fit turing_cpu)
turing_probe(pruning turing_fit turing_cpu)
