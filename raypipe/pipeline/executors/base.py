"""What an executor takes and gives."""

import traceback
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from raypipe.errors import InputChangedError, scrub
from raypipe.pipeline.tasks import WorkerTask


@dataclass(frozen=True)
class Attempt:
    """What an executor tells a task about this try at it."""

    node: str
    crashes: int = 0  # of the workers that had the task before
    crashed_at: str = ""  # the input that the last of them was reading
    on_file: Callable[[str], None] = lambda _: None


@dataclass(frozen=True)
class Failure:
    message: str
    cause: BaseException
    input_changed: bool

    @classmethod
    def of(cls, message: str, error: BaseException) -> Self:
        return cls(message, error, isinstance(error, InputChangedError))

    def __reduce__(self) -> tuple[Any, ...]:
        """An exception loses its traceback on the way to the driver, so that travels as text."""
        details = scrub("".join(traceback.format_exception(self.cause)))
        return Failure, (self.message, Exception(f"On the worker:\n{details}"), self.input_changed)


@dataclass(frozen=True)
class Report:
    key: str
    source: str
    outcome: Any  # the pass's result, or a Failure
    node: str
    seconds: dict[str, float]  # by stage
    metrics: dict[str, float]  # what to add to each counter


Function = Callable[[WorkerTask, Attempt], Report]
# One partition's turn in a shuffle. It takes its messages, in any order, and gives new ones by partition.
Round = Callable[[list[Any], Attempt], tuple[dict[int, list[Any]], Report]]


def rounds(function: Round, first: Sequence[Any], attempt: Attempt) -> Generator[Report, None, None]:
    """A whole shuffle in this process."""
    inboxes = {number: [message] for number, message in enumerate(first)}
    while inboxes:
        current, inboxes = inboxes, {}
        while current:
            outgoing, report = function(current.popitem()[1], attempt)
            for number, messages in outgoing.items():
                inboxes.setdefault(number, []).extend(messages)
            yield report


class Executor(Protocol):
    name: str  # as in the setting `executor`
    where: str  # as in "Building 3 units on Ray"

    def map(
        self, function: Function, tasks: Sequence[WorkerTask], retries: int
    ) -> Generator[Report, None, None]:
        """Yields the reports as tasks finish. A task whose worker dies is tried `retries` more times."""

    def shuffle(self, function: Round, first: Sequence[Any], retries: int) -> Generator[Report, None, None]:
        """Gives each partition its first message, and runs rounds until one ends with no message sent."""
