"""One module for each command, with a function of the module's name. `app.JOBS` lists them.

They import torch, pandas and matplotlib inside that function, and after its cheap checks, so that
`mbrl --help` and a mistyped option cost no wait.
"""
