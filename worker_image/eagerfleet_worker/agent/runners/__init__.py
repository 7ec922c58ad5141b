"""Starts, watches and restarts the process that does a task's work."""
