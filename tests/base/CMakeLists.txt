turing_test(base turing_base)
