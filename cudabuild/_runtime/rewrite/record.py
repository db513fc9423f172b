"""A light stand-in for dataclasses, whose import would cost every compile milliseconds."""

from __future__ import annotations

TYPE_CHECKING = False  # importing typing would too
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, ClassVar

    from typing_extensions import Self, dataclass_transform
else:

    def dataclass_transform(**_options):
        return lambda cls: cls


@dataclass_transform(kw_only_default=True)
class Record:
    """A value whose fields are its class's annotations, given by keyword."""

    FIELDS: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        own = [name for name in cls.__annotations__ if name != "FIELDS"]
        cls.FIELDS = tuple(dict.fromkeys([*cls.FIELDS, *own]))

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)
        unknown = fields.keys() - self.FIELDS
        missing = [name for name in self.FIELDS if not hasattr(self, name)]
        if unknown or missing:
            raise TypeError(f"{type(self).__name__}: unknown {sorted(unknown)}, missing {missing}")

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Build one from the keys that are its fields, ignoring the others."""
        return cls(**{name: values[name] for name in cls.FIELDS if name in values})

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.FIELDS}

    def replace(self, **changed: Any) -> Self:
        """Return a copy in which some fields differ."""
        return type(self)(**{**vars(self), **changed})

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.to_dict() == self.to_dict()
