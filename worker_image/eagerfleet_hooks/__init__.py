"""What runs in the user's Python, 3.8 or later. It imports only the standard library and the user's own packages."""
