"""Train spiking neural networks to act and to classify.

Names are imported on first use, so that the command line starts without Numba.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# `import *` must work with no extras.
__all__ = sorted(set(_names) - {"Study", "compare", "report", "reproduce", "tune", "watch"})
