"""Keys, barriers, task states and groups: `service` runs in the coordinator, and `keeper` in every agent."""
