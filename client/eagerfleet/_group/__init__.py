"""Collectives between the tasks of one job, on plain sockets."""
