"""The wire formats, and what both ends of them must agree on. Internal."""
