"""A step of a run, with the text of its documents."""

from collections.abc import Mapping
from typing import Any

from raypipe.display.words import plural


def step_text(step: Mapping[str, Any]) -> str:
    lines = [f"Step {step['step']:,} of epoch {step['epoch']}: {plural(len(step['rows']), 'stored row')}"]
    for row in step["rows"]:
        batch = f"rank {row['rank']}'s" if "rank" in row else "the global"
        stored = f"stream {row['stream']}, row {row['row']:,} of {row['shard']}"
        lines += ["", f"=== row {row['batch_row']} of {batch} batch: {stored} ==="]
        for document in row["documents"]:
            origin = f"{document['id']}, from {document['file']}, record {document['record']}"
            lines += [
                f"--- {origin if document['file'] else 'stored without its origin'} ---",
                document["text"],
            ]
    return "\n".join(lines)
