"""Functions: reading their graphs, splitting them across tasks, and running them."""
