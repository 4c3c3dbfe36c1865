"""Everything that samebits remembers: records in SQL, and tensors by digest."""

from samebits_daemon.store.home import default_home
from samebits_daemon.store.store import Store

__all__ = ["Store", "default_home"]
