"""`python -m eagerfleet_operator` is the `eagerfleet` command."""

from eagerfleet_operator.cli import main

main()
