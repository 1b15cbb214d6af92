"""The settings of a long run: its phases, and the steps that it skips."""

from collections.abc import Sized
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from raypipe.config.section import Amount, Count, Quantity, Section


def _by_name(weights: Any) -> Any:
    """The streams of a list are named by their numbers."""
    return {str(name): weight for name, weight in weights.items()} if isinstance(weights, dict) else weights


Weights = Annotated[dict[str, Quantity] | None, BeforeValidator(_by_name)]


class PhaseConfig(Section):
    until_step: Annotated[Amount, Field(gt=0)] | None = None
    """The step at which the next phase starts. Only the last phase may have no end."""
    until_tokens: Annotated[Amount, Field(gt=0)] | None = None
    """In place of `until_step`: the tokens of all ranks since the start of the run, without padding."""
    weights: Weights = None
    """Shares of the rows, by the name of a stream or source. A stream that is not named gives no rows."""
    token_weights: Weights = None
    """In place of `weights`: shares of the tokens."""
    batch_size: Count | None = None
    """The rows on each rank in this phase. Without it, the loader's `batch_size` applies."""
    global_batch_size: Count | None = None
    """In place of `batch_size`: the rows on all ranks together."""

    @property
    def is_open(self) -> bool:
        return not (self.until_step or self.until_tokens)

    @property
    def named(self) -> dict[str, float]:
        return self.weights or self.token_weights or {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        pairs = (
            ("until_step", "until_tokens"),
            ("weights", "token_weights"),
            ("batch_size", "global_batch_size"),
        )
        for pair in pairs:
            if all(getattr(self, key) is not None for key in pair):
                raise ValueError(f"a phase takes {' or '.join(pair)}, not both")
        if (self.weights, self.token_weights) != (None, None) and not any(self.named.values()):
            raise ValueError("no stream has a weight above 0")
        return self


def _only_last_is_open(phases: list[PhaseConfig]) -> list[PhaseConfig]:
    for number in (number for number, phase in enumerate(phases[:-1]) if phase.is_open):
        raise ValueError(
            f"only the last may be open-ended, so phases.{number} needs until_step or until_tokens"
        )
    return phases


def _pair(given: Any) -> Any:
    if isinstance(given, range) and given.step == 1:
        return given.start, given.stop
    if not (isinstance(given, Sized) and not isinstance(given, str) and len(given) == 2):
        raise ValueError("expected a first step and the step to go on at, as in skip=[(5200, 5400)]")
    return given


def _rising(steps: tuple[int, int]) -> tuple[int, int]:
    if steps[0] >= steps[1]:
        raise ValueError(f"{steps} holds no step. The second number is the step to go on at")
    return steps


Phases = Annotated[list[PhaseConfig], Field(min_length=1), AfterValidator(_only_last_is_open)]
StepRange = Annotated[tuple[Amount, Amount], BeforeValidator(_pair), AfterValidator(_rising)]
