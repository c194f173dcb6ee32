"""Policy-gradient reinforcement learning in compiled code, on every CPU core."""

import lazy_loader

from fastpg.estimators import importance, returns  # noqa: F401  (they fill the table of estimators)

# The names are listed in __init__.pyi. A program imports only the modules that it uses.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
