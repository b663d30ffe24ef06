"""The access scope of the current request or job: the centres and programmes whose patients it may use."""

import contextlib
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextvars import ContextVar
from typing import NamedTuple


def fold_centre(centre: str) -> str:
    """Return the form in which centres are compared, which ignores letter case and spacing."""
    return unicodedata.normalize("NFC", " ".join(centre.split()).casefold())


class AccessScope(NamedTuple):
    """A patient is in scope if they are in one of `centres` and one of `programmes`. An empty tuple means all."""

    centres: tuple[str, ...] = ()
    programmes: tuple[str, ...] = ()
    emergency_keys: tuple[int, ...] = ()  # patients who are in scope regardless

    @classmethod
    def from_json(cls, stored: Mapping[str, list[str]] | None) -> AccessScope:
        return cls(tuple(stored["centres"]), tuple(stored["programmes"])) if stored else cls()

    def to_json(self) -> dict[str, list[str]]:
        return {"centres": list(self.centres), "programmes": list(self.programmes)}

    @property
    def is_restricted(self) -> bool:
        return bool(self.centres or self.programmes)

    def includes_centre(self, centre: str | None) -> bool:
        return not self.centres or fold_centre(centre or "") in map(fold_centre, self.centres)

    def includes_any_programme(self, programmes: Collection[str]) -> bool:
        return not self.programmes or any(name in self.programmes for name in programmes)

    def contains_scope(self, other: AccessScope) -> bool:
        has_centres = all(map(self.includes_centre, other.centres or [None]))
        return has_centres and all(self.includes_any_programme([name]) for name in other.programmes or [""])


UNRESTRICTED = AccessScope()
_current_scope = ContextVar("access_scope", default=UNRESTRICTED)


def get_scope() -> AccessScope:
    return _current_scope.get()


@contextlib.contextmanager
def use_scope(scope: AccessScope) -> Iterator[None]:
    """Filter the statements that are executed in this block by `scope`, in place of the current scope."""
    token = _current_scope.set(scope)
    try:
        yield
    finally:
        _current_scope.reset(token)


def replace_scope(scope: AccessScope) -> None:
    """Use `scope` until the end of the enclosing `use_scope` block."""
    _current_scope.set(scope)


def unrestricted() -> contextlib._GeneratorContextManager[None]:
    """For work on behalf of all centres, whose results the caller does not see. It cannot decorate a generator."""
    return use_scope(UNRESTRICTED)
