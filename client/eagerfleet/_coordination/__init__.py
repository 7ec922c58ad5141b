"""Keys, barriers, task states and error reports."""
