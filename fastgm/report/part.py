"""The base of everything in a report: plain values that go to JSON and come back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from fastgm.results import Estimate, Result, jsonable


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Part(Result):
    """Only the whole report has settings. Private fields stay out of the JSON."""

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_dict().items() if name != "settings"}

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        return cls(**content)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.to_dict()})"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LoadedEstimate(Estimate):
    """An estimate read from JSON. The fields of its first class, such as `debiased`, are attributes again."""

    _others: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        others = dict(content)
        name, value, stderr, settings = map(others.pop, ("name", "value", "stderr", "settings"))
        for key, item in others.items():
            if isinstance(item, Mapping) and {"name", "value", "stderr", "settings"} <= item.keys():
                others[key] = cls.from_dict(item)
        stderr = None if stderr is None else float(stderr)
        return cls(name=name, value=float(value), stderr=stderr, settings=settings, _others=others)

    def to_dict(self) -> dict[str, Any]:
        own = super().to_dict()
        settings = own.pop("settings")
        return own | jsonable(self._others) | {"settings": settings}

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_others", ()):
            raise AttributeError(name)
        return self._others[name]


def loaded_scores(content: Mapping[str, Any]) -> dict[str, Estimate]:
    return {name: LoadedEstimate.from_dict(each) for name, each in content.items()}
