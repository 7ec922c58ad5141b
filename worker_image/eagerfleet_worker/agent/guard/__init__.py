"""Closes the ports of programs that cannot check their callers, with no privilege and no change to them."""
