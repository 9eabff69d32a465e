turing_test(fit turing_fit)
