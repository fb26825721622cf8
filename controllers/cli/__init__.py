"""The `mbrl` command."""
