"""What runs in a Ray task. Only a unit's description comes in, and only its record goes out."""

import os
import pickle
import traceback
from dataclasses import dataclass
from typing import Any

from raypipe.errors import RaypipeError, describe
from raypipe.manifest.records import Unit
from raypipe.pipeline.unit import Job, run_unit


@dataclass(frozen=True)
class Failure:
    message: str
    details: str  # the traceback, for whoever catches the error


def build_unit(row: dict[str, Any], job: Job) -> dict[str, bytes]:
    # Ray gives this task one CPU but does not tell Rust's thread pool, which would take them all.
    os.environ.setdefault("RAYON_NUM_THREADS", "1")
    task = pickle.loads(row["task"])
    outcome: Unit | Failure
    # Errors travel as values: Ray Data would wrap and log a raised one.
    try:
        outcome = run_unit(job, task)
    except RaypipeError as error:
        outcome = Failure(str(error), traceback.format_exc())
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in a Rust library is not an Exception
        message = f"{task.parts[0].file}: the unit failed with {type(error).__name__}: {describe(error)}"
        outcome = Failure(message, traceback.format_exc())
    return {"outcome": pickle.dumps(outcome)}
