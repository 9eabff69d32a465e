turing_test(reply turing_reply)
turing_probe(reply turing_reply)
