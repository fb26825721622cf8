"""The layer that every method shares. `__init__.pyi` lists its names, which import on first use."""

import lazy_loader

import mbrl.envs  # noqa: F401  (registers the environments)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
