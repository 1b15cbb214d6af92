"""The publish pass: check the finished units and make them the newest version."""

from collections.abc import Sequence

from raypipe.errors import RaypipeError
from raypipe.manifest import layout
from raypipe.manifest.inventory import Inventory
from raypipe.manifest.locks import locked
from raypipe.manifest.records import Counts, Selection, StoredTokenizer, Unit, Version
from raypipe.manifest.store import named
from raypipe.pipeline.job import Context, Job
from raypipe.pipeline.planning.plan import BuildPlan
from raypipe.pipeline.publishing.bad_share import check_bad_share
from raypipe.pipeline.publishing.repairs import unseen_edits
from raypipe.pipeline.publishing.superseded import count_superseded
from raypipe.pipeline.tasks import Published, PublishTask

_FREE_SETTINGS = ("quotas", "formats", "sources", "rebuilds")  # they can change while all units stay


class OvertakenError(Exception):
    """Another run has published since the plan was made."""


class LostFileError(RaypipeError):
    """A finished unit's file is not there. If `gc` took it, planning again cures it."""


def publish_task(
    job: Job,
    plan: BuildPlan,
    units: Sequence[Unit],
    pool: Sequence[Unit],
    selection: Selection | None,
    has_built: bool,
) -> PublishTask:
    """For the version that holds these units, which may be the previous one. Raises if they are unfit."""
    _check_counts(units)
    check_bad_share(pool or units, plan.previous, job.max_bad_share)
    version = _version(job, plan, units, pool, selection)
    for path, first, second in version.repeated_shards():
        raise RaypipeError(
            f"{second.parts[0].file} holds the same text as {first.parts[0].file}, so the shard {path} "
            "would be listed twice. Take the copy out of the source. If the original is gone, you can "
            "instead set on_deleted_input to drop for one build."
        )
    return PublishTask(str(version.number), version, plan.previous, has_built)


def run_publish(job: Job, task: PublishTask, context: Context) -> Published:
    store, version, previous = job.store, task.version, task.previous
    with locked(store.root, "publish", context.say) as lock:
        inventory = Inventory.of(store.root)
        # Creating the record is not test enough: gc may have freed the number again.
        if max(inventory.versions, default=0) != (previous.number if previous else 0):
            raise OvertakenError
        if fault := inventory.fault(file for unit in (*version.units, *version.pool) for file in unit.files):
            raise LostFileError(
                f"A worker wrote {store.root / fault[0]}, but the driver does not find it whole. "
                "The output must be on storage that all nodes share."
            )
        if inventory.fault([version.tokenizer.file]):
            (store.root / version.tokenizer.file.path).write(job.tokenizer.data)
            if (mark := layout.damage(version.tokenizer.file.path)) in inventory.files:
                (store.root / mark).remove()
        lock.check()
        if version is not previous and not store.publish(version):
            raise OvertakenError
    return Published(version, inventory)


def _version(
    job: Job, plan: BuildPlan, units: Sequence[Unit], pool: Sequence[Unit], selection: Selection | None
) -> Version:
    previous, tokenizer = plan.previous, job.tokenizer
    if previous and has_settings(previous, job) and _content(previous.units) == _content(units):
        return previous
    superseded = (
        count_superseded(job.store, previous, plan.superseded | unseen_edits(previous, pool or units))
        if previous
        else {}
    )
    known = {unit.key for unit in previous.units} if previous else set()
    extension = ".json" if tokenizer.rules.kind == "json" else ".model"
    file = named(f"{layout.STATE}/tokenizers/", extension, tokenizer.data)
    return Version(
        format=job.recipe.format,
        number=previous.number + 1 if previous else 1,
        recipe=job.recipe,
        tokenizer=StoredTokenizer(tokenizer.name, file, tokenizer.special_ids),
        units=tuple(units),
        new_units=sum(unit.key not in known for unit in units),
        ignored_files=plan.ignored_files,
        loader=job.loader,
        pool=tuple(pool),
        selection=selection,
        superseded=superseded,
    )


def has_settings(version: Version, job: Job) -> bool:
    return version.loader == job.loader and all(
        getattr(version.recipe, key) == getattr(job.recipe, key) for key in _FREE_SETTINGS
    )


def _content(units: Sequence[Unit]) -> list[object]:
    return [(unit.key, unit.content, unit.imbalance()) for unit in units]


def _check_counts(units: Sequence[Unit]) -> None:
    for unit in units:
        unit.check_accounts()
    if not any(unit.shards for unit in units):
        counts = Counts.total(unit.counts for unit in units)
        first_bad = next(
            (f" The first bad one: {bad.cause}" for unit in units for bad in unit.bad_records), ""
        )
        reasons = {
            "short": "under min_tokens",
            "tail": "too few or too short to fill a row",
            "unsampled": "not sampled",
        }
        more = "".join(
            f" {count:,} were {reasons.get(why, f'dropped as {why}')}."
            for why, count in counts.dropped_documents.items()
            if why in reasons or why in counts.dropped
        )
        raise RaypipeError(
            f"No document is left to write. Of {counts.records:,} records, {counts.bad_records:,} were bad, "
            f"{counts.null_documents + counts.empty_documents:,} empty and {counts.overflow_documents:,} "
            f"longer than a row.{more}{first_bad}"
        )
