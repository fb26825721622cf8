"""Every feature's CPU time and peak memory from Python, the shell and C, at two sizes of input."""
