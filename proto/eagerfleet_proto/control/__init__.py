"""Our own protocols: membership, tokens, the restart budget, ports, variable names and RPC methods."""
