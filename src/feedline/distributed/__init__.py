"""This process's place in a distributed job: its rank, its share of the cores, and its peers."""
