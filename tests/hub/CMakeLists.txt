turing_probe(hub turing_hub)
