"""Builds and reads Kubernetes objects. Pure."""
