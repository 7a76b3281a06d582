"""The database on the box, and the fault tables that it shares with a central one."""

import lazy_loader

# Loading a config needs `Retention`, and should not wait for SQLAlchemy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
