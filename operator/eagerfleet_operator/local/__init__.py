"""Runs a Cluster as processes on this machine."""
