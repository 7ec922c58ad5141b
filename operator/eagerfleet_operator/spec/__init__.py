"""The Cluster resource: its model, and how files are read into it."""
