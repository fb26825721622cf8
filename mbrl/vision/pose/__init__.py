"""Where an object lies on a table, from a camera on a hand."""
