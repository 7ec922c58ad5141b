"""The loop that observes, plans and applies, whatever the backend."""
