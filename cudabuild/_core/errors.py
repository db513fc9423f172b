"""What ends a run without a traceback."""

from __future__ import annotations


class UserError(Exception):
    """Something that the user can mend: the cause, and what to do about it."""

    def __init__(self, cause: str, fix: str, status: int = 2) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix
        self.status = status


class Interrupted(BaseException):
    """A signal told us to stop."""

    def __init__(self, number: int) -> None:
        self.number = number


def not_runnable(program: str, error: OSError) -> UserError:
    is_absent = isinstance(error, FileNotFoundError)
    fix = "check its name, and that its module or environment is loaded"
    return UserError(f"cannot run {program}: {error.strerror}", fix, 127 if is_absent else 126)


class StateIsFull(UserError):
    """There is no room for a view where our state is kept."""
