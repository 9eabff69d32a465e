turing_test(grammar turing_binding)
