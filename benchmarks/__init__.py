"""Every figure in the docs comes from here. Run one as `python -m benchmarks.NAME [--quick]`."""
