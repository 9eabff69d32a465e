turing_test(reply turing_reply)
