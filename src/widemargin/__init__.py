"""Maximum-margin learning: exact, proved and fast.

Each name is imported when first used, so a program loads only the libraries that it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
