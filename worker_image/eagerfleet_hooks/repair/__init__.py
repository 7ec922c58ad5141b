"""Repairs and resizes a ParameterServerStrategy job inside its chief. See docs/parameter-servers.md."""
