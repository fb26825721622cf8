"""Models, costs and policies outside torch: as CasADi functions, and as C."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
