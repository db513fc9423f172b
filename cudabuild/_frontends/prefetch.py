"""What fetches a request on the submitting node, for a job that has no network."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from .._core.errors import UserError
from .._core.process import Environ
from .installer import Resolved


class NeedsNetwork(Exception):
    """The request is sound, but it cannot be fetched ahead. The argument says why."""


def does_not_resolve(output: str) -> UserError:
    said = "\n  ".join(output.strip().splitlines()[-8:])
    return UserError(f"the request does not resolve:\n  {said}", "mend the request", 1)


class Prefetcher(ABC):
    # It can only download by installing: then no source may be built, and the build requirements
    # of each must be installed once too.
    downloads_by_installing = False

    @abstractmethod
    def resolve(self) -> None: ...

    @abstractmethod
    def download_request(self) -> list[Resolved]:
        """Download, and give, the packages that the job will install."""

    @abstractmethod
    def download(self, requirements: Sequence[str], with_dependencies: bool = True) -> None: ...

    def download_for_build(self, requirements: Sequence[str], constraints: Sequence[str]) -> None:
        self.download(requirements)

    def go_offline(self, variables: Environ) -> bool:
        """Make `resolve` and `download_request` try what the job will do, if that is in doubt."""
        return False

    @abstractmethod
    def offline_argv(self) -> list[str]: ...
