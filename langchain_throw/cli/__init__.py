"""The `throw` command."""
