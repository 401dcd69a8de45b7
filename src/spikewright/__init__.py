"""Train spiking neural networks to act and to classify.

Names are imported on first use, so that the command line starts without Numba.
"""

from importlib.util import find_spec

import lazy_loader

__version__ = "0.1.0"

__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
# `import *` and `help` must work with no extras.
__all__ = sorted(set(_names) - {"report", "reproduce", "watch"})


def __dir__() -> list[str]:
    return _names if all(map(find_spec, ("matplotlib", "optuna", "scipy"))) else __all__
