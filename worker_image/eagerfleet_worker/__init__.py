"""What runs in pods: agent, coordinator and engines. Internal."""
