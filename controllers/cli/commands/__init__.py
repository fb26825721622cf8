"""One module for each command, with a function of the module's name. `app.JOBS` lists them.

They import torch, CasADi and matplotlib inside that function, so that `mbrl --help` is instant.
"""
