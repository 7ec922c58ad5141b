"""What the operator knows of a Cluster: the record that it stores, and what it observes. Data, with no I/O."""
