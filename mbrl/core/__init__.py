"""What everything else stands on: errors, storage, progress, tables and compiled code."""
