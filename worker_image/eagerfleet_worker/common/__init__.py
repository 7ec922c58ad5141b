"""What more than one of the agent, the coordinator and the `numpy` engine needs."""
