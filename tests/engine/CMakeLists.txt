turing_test(engine turing_engine)
turing_probe(sampler turing_engine)
turing_probe(speculation turing_runtime)
turing_probe(draft turing_runtime)
