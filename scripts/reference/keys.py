"""The keys of each section: the forms that `raypipe.options` admits, with the model's text and default."""

import ast
import inspect
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, get_type_hints

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from raypipe import config, options
from raypipe.config import curation, packing, phases
from raypipe.pipeline.steps import gopher_quality, gopher_repetition, python, where


class Job(options.JobOptions, total=False):
    """Nothing is required, since arguments may give what a file leaves out."""

    output: options.Path
    tokenizer: options.Path | options.TokenizerOptions | None


class _Step(BaseModel):
    name: str | None = None
    """The reason under which this step's drops are counted. Without it, that is the step's kind."""
    where: Any = None
    """Keeps the records for which a SQL condition is true."""
    python: Any = None
    """Drops or changes records with your own function."""
    gopher_quality: Any = None
    """Drops documents that break Gopher's quality rules."""
    gopher_repetition: Any = None
    """Drops documents that break Gopher's repetition rules."""


# With the title of each in the manual.
SECTIONS: dict[Any, tuple[str, type[BaseModel]]] = {
    Job: ("job", config.Config),
    options.SourceOptions: ("source", config.SourceConfig),
    options.TokenizerOptions: ("tokenizer", config.TokenizerConfig),
    options.PackingOptions: ("packing", config.PackingConfig),
    options.SplitOptions: ("split", packing.SplitConfig),
    options.StepOptions: ("step", _Step),
    options.WhereOptions: ("where", where.Where.Settings),
    options.PythonOptions: ("python", python.Python.Settings),
    options.GopherQualityOptions: ("gopher_quality", gopher_quality.GopherQuality.Settings),
    options.GopherRepetitionOptions: ("gopher_repetition", gopher_repetition.GopherRepetition.Settings),
    options.DedupOptions: ("dedup", curation.DedupConfig),
    options.DecontaminateOptions: ("decontaminate", curation.DecontaminateConfig),
    options.ParquetOptions: ("parquet", config.ParquetConfig),
    options.MdsOptions: ("mds", config.MdsConfig),
    options.RayOptions: ("ray", config.RayConfig),
    options.LoaderOptions: ("loader", config.LoaderConfig),
    options.StreamOptions: ("stream", config.StreamConfig),
    options.PhaseOptions: ("phase", phases.PhaseConfig),
}


@dataclass(frozen=True)
class Key:
    name: str
    type: Any
    description: str
    default: Any  # as JSON, or None if there is none to show
    is_required: bool


def descriptions(model: type[BaseModel]) -> dict[str, str]:
    """The docstring below each field, the model's own fields first."""
    found: dict[str, str] = {}
    for each in (each for each in model.__mro__ if vars(each).get("__pydantic_fields__")):
        (definition,) = ast.parse(inspect.getsource(each)).body
        assert isinstance(definition, ast.ClassDef)
        for field, text in pairwise(definition.body):
            if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                found.setdefault(ast.unparse(field.target), " ".join(ast.literal_eval(text.value).split()))
    return found


def keys_of(section: Any, types: dict[str, Any] | None = None) -> list[Key]:
    """`types` replace those of the section."""
    model, types = SECTIONS[section][1], types or get_type_hints(section)
    texts = descriptions(model)
    texts |= {} if "name" in texts else {"name": descriptions(_Step)["name"]}  # any step may have one
    fields = _Step.model_fields | model.model_fields
    return [
        Key(name, types[name], text, _default(fields[name]), name in section.__required_keys__)
        for name, text in texts.items()
        if name in types
    ]


def _default(field: FieldInfo) -> Any:
    if field.is_required() or field.default_factory or isinstance(field.default, BaseModel):
        return None
    return None if (value := to_jsonable_python(field.default)) in ([], {}) else value
