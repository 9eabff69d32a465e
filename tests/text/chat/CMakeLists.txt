turing_test(chat turing_chat)
turing_probe(chat turing_chat)
