"""What an environment's rewards and terminations say of the task: its cost and its limits."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
