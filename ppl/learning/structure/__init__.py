"""Learning a model's variables and graph from a table of data."""
