"""`functools.cached_property` as it is from Python 3.12 on."""

from functools import cached_property as _locking
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    cached_property = _locking
else:

    class cached_property(_locking):
        """In 3.11 all the instances of a class share a lock, which would make parallel jobs take turns."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
