"""Finds a Cluster, follows its membership, and talks to its operator."""
