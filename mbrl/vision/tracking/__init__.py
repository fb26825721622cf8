"""Following a target that moves against its background and changes its look."""
