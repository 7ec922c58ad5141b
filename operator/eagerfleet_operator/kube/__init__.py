"""Runs Clusters on Kubernetes."""
