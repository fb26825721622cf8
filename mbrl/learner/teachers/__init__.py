"""What shapes an episode of learning: a curriculum, or a person at a window."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
