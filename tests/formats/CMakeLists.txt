turing_test(formats turing_formats)
turing_probe(blocks turing_formats)
