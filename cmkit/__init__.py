"""Condition monitoring: source, Hankel window, detector, alarm, SQL.

The public API is the names below, and the modules `cmkit.subspace`, `cmkit.times`, `cmkit.files`,
`cmkit.store` and `cmkit.testing`.
"""

import lazy_loader

# The names are listed in __init__.pyi and load on first use, so the command starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
