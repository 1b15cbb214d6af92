"""The results of `plan`, `verify`, `gc`, `export`, `report` and `pin` as text."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tqdm import tqdm

from raypipe.display.words import aligned, labelled, listed, plural, size

Result = Mapping[str, Any]


def _rounded(count: int) -> str:
    return str(count) if count < 1000 else tqdm.format_sizeof(count)


def _versions(numbers: Iterable[int], pins: Mapping[int, list[str]]) -> str:
    named = (f"{n} (pinned: {', '.join(pins[n])})" if n in pins else str(n) for n in numbers)
    return ", ".join(named) or "none"


def plan_text(plan: Result) -> str:
    tables = (line for rows in plan_tables(plan) for line in aligned([rows]))
    return "\n".join([plan_heading(plan), "", *tables, *labelled(plan_details(plan))])


def plan_heading(plan: Result) -> str:
    if plan["version"] != plan["current_version"]:
        outcome = f"a build would publish version {plan['version']}"
        outcome += ", unless the rows that it checks are right" * bool(plan["units_to_check"])
    else:
        outcome = f"version {plan['version']} " + (
            "needs repair" if plan["units_to_build"] else "is up to date"
        )
    return f"{plan['output']}: {outcome}"


def plan_tables(plan: Result) -> Iterator[list[list[str]]]:
    sources = {**plan["sources"], "(all)": plan} if len(plan["sources"]) > 1 else plan["sources"]
    rows = [["source", "units reused", "to build", "input", "~tokens", "~disk"]]
    for name, each in sources.items():
        units = (f"{each[key]:,}" for key in ("units_reused", "units_to_build"))
        rows.append(
            [name, *units, size(each["input_bytes"]), _rounded(each["tokens"]), size(each["output_bytes"])]
        )
    yield rows
    drops = [
        [f"{source}: {step}", _rounded(own["records"]), _rounded(count), f"{count / own['records']:.1%}"]
        for source, own in plan["sources"].items()
        for step, count in own["dropped_documents"].items()
        if own["records"]
    ]
    if drops:
        yield [["step", "~records", "~dropped", "share"], *drops]


def plan_details(plan: Result) -> Iterator[tuple[str, str]]:
    for each in plan["reasons"]:
        yield each["action"], f"{plural(each['count'], 'file')}: {each['reason']}"
        if each["action"] == "build":
            yield from listed("", each["count"], [f"  {file}" for file in each["files"]])
    if deleted := plan["deleted_files"]:
        kept = plan["on_deleted_input"] == "keep"
        yield "keep" if kept else "drop", f"the rows of {plural(len(deleted), 'deleted file')}"
        yield from listed("", len(deleted), [f"  {file}" for file in deleted])
    ignored = [f"{file} ({why})" for file, why in plan["ignored_files"].items()]
    yield from listed("ignored", len(ignored), ignored)
    yield from (("note", note) for note in plan["notes"])
    if plan["units_to_build"]:
        time = f"{tqdm.format_interval(max(1, plan['seconds']))} on {plural(plan['workers'], 'worker')}"
        yield "time", f"about {time}"
        if plan["quotas"]:
            yield (
                "note",
                "these estimates are before the quotas, which are applied once all input is tokenized",
            )
        if plan["dedup"]:
            yield "note", "duplicates are not estimated, since a sample cannot show them"
        yield "sample", f"{size(plan['sample_bytes'])} of text"
        yield from (("warning", f"in the sample, {warning}") for warning in plan["warnings"])
    if plan["suggested_unit_bytes"]:
        yield "note", f"for so much input, set unit_bytes to {size(plan['suggested_unit_bytes'])}"


def verify_text(result: Result) -> str:
    problems = [f"{problem['file']}: {problem['cause']}" for problem in result["problems"]]
    return "\n".join([verify_heading(result), *problems, *([result["remedy"]] if problems else [])])


def verify_heading(result: Result) -> str:
    place = f"{result['output']}, version {result['version']}"
    if result["problems"]:
        return f"{place}: {plural(len(result['problems']), 'problem')}"
    amounts = ", ".join(plural(result[f"{noun}s"], noun) for noun in ("shard", "row", "token"))
    return f"{place}: sound. {amounts}, {size(result['bytes'])} read."


def gc_text(result: Result, consent: str) -> str:
    """`consent` is what the reader must pass to delete: a flag or a keyword."""
    return "\n".join([result["output"], *labelled(gc_details(result)), *gc_closing(result, consent)])


def gc_details(result: Result) -> Iterator[tuple[str, str]]:
    yield "kept", f"versions: {_versions(result['kept_versions'], result['pins'])}"
    if result["unfinished_bytes"]:
        yield "", f"{size(result['unfinished_bytes'])} from a running or interrupted build"
    if result["leased_versions"]:
        yield "", f"versions that a loader reads: {_versions(result['leased_versions'], {})}"
    yield "deleted" if result["deleted"] else "to delete", f"versions: {_versions(result['versions'], {})}"
    yield "", f"{plural(len(result['files']), 'file')}, {size(result['bytes'])}"


def gc_closing(result: Result, consent: str) -> Iterator[str]:
    if result["files"] and not result["deleted"]:
        yield f"This was a dry run. Pass {consent} to delete."


def report_text(result: Result) -> str:
    return f"Wrote {result['report']}, on version {result['version']} of {result['output']}"


def export_text(result: Result) -> str:
    amounts = f"{plural(result['files'], 'file')}, {size(result['bytes'])}"
    return f"{result['destination']} holds version {result['version']} of {result['output']}: {amounts}."


def pin_text(result: Result, verb: str) -> str:
    return f'{verb} version {_versions(result["versions"], {})} of {result["output"]} as "{result["name"]}".'
