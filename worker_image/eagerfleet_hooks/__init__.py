"""Programs that run in the user's Python, 3.8 or later. Each is one file that imports nothing of ours."""
