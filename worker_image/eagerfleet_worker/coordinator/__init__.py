"""One for each Cluster: relays membership, gathers health, and decides nothing."""
