"""From a script to a job: a Cluster for it, and its folder packed for the pods."""
