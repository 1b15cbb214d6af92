import pytest

import raypipe
from raypipe.config import load_config, parse_overrides
from tests.support import write

BASE = {"output": "out", "sources": {"web": "in"}, "tokenizer": "gpt2"}


def with_set(*assignments):
    return load_config(BASE, parse_overrides(assignments))


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("packing.seq_length=8", 'packing: unknown key "seq_length". Did you mean "seq_len"?'),
        ("seq_len=8", 'Did you mean "packing.seq_len"?'),
        ("sources.web.textfield=a", 'sources.web: unknown key "textfield". Did you mean "text_field"?'),
        ("ray.zzz=1", "The keys here are: address, workers."),
        ("packing.seq_len=0", "packing.seq_len: Input should be greater than 0"),
        ("packing.seq_len=true", "packing.seq_len: expected a number"),
        ("packing.seq_len=null", "best_fit needs a seq_len"),
        ("packing.strategy=first_fit", "'best_fit', 'concat', 'none' or 'window'"),
        ("formats=[]", "formats: "),
        ("formats=[csv]", "formats.0: Input should be 'parquet', 'mds', 'megatron' or 'passages'"),
        ("splits={train: 0.9, test: 0.2}", "add up to 1.1"),
        ("splits={my-split: 1}", "only letters, digits and _"),
        ("sources={../up: in}", "a source's name is a folder name"),
        ("sources.web.dataset=wiki", "give either path or dataset"),
        ("sources.web.encoding=klingon", 'unknown encoding "klingon"'),
        ("tokenizer.eos=[SEP]", 'in quotes like "[SEP]"'),
        ("mds.compression=gzip", "such as zstd:7"),
        ("output.path=x", '"output" is not a section'),
        ("no-equals", "An override is dotted.key=value"),
    ],
)
def test_a_wrong_setting_is_named(assignment, message):
    with pytest.raises(raypipe.ConfigError) as raised:
        with_set(assignment)
    assert message in str(raised.value)


def test_overrides():
    config = with_set("tokenizer.eos=</s>", "formats=mds", "unit_bytes=64MB", "sources.web.path=**/*.txt")
    assert (config.tokenizer.name, config.tokenizer.eos, config.formats) == ("gpt2", "</s>", ("mds",))
    assert (config.unit_bytes, config.sources["web"].path) == (64_000_000, ("**/*.txt",))


def test_the_default_length_follows_the_strategy():
    assert with_set().packing.seq_len == 2048
    assert with_set("packing.strategy=none").packing.seq_len is None
    typed = load_config({**BASE, "packing": {"overflow": "drop"}})
    assert load_config(typed, [("packing.strategy", "none")]).packing.seq_len is None


def test_secrets_stay_out_of_reprs_and_errors():
    assert "hush" not in repr(
        with_set("storage_options.secret=hush", "sources.web.storage_options.secret=hush")
    )
    with pytest.raises(raypipe.ConfigError) as raised:
        with_set("storage_options=[hush]")
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_editors_save_it(tmp_path, encoding):
    text = "output: out\r\nsources:\r\n  web: in # é\r\ntokenizer: gpt2\r\npacking:\r\n#  seq_len: 8\r\n"
    assert load_config(write(tmp_path / "job[1].yaml", text.encode(encoding))) == load_config(BASE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"sources:\n  web: a\n  web: b\n", 'line 3: not valid YAML: "web" is set twice'),
        (b"sources:\n\tweb: a\n", "line 2: not valid YAML"),
        (b"output: caf\xe9\n", "Save it as UTF-8"),
        (b"- a\n", "A config is a mapping"),
        (b"", "No input"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, content, message):
    with pytest.raises(raypipe.ConfigError, match=message):
        load_config(write(tmp_path / "job.yaml", content))
