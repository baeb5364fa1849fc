"""The ways in which a job ends early."""

from collections.abc import Mapping
from typing import Any

from .text import one_line


class Failure(RuntimeError):
    """Something went wrong, and there is something that the user can do about it."""

    exit_status = 1

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy)
        self.problem = one_line(problem)
        self.remedy = one_line(remedy)

    def __str__(self) -> str:
        return f"{self.problem} {self.remedy}"

    def to_json(self) -> dict[str, Any]:
        return {
            "problem": self.problem,
            "remedy": self.remedy,
            "bad_input": isinstance(self, BadInput),
        }

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Failure":
        return (BadInput if data["bad_input"] else Failure)(data["problem"], data["remedy"])


class BadInput(Failure):
    """The request, or a file that it names, cannot be used."""

    exit_status = 2


class Cancelled(Exception):
    """Raise this from a progress callback to stop a job."""
