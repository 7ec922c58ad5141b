"""Turns a Cluster's state into status and advice for people. Pure."""
