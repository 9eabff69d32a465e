turing_test(memory turing_memory)
