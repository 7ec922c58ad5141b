"""What all our processes share that is no wire format: threads, tasks, timing, child processes and logs. Internal."""
