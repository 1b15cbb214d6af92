"""Both Gopher steps beside the plain reference, and in a build."""

import math
import sys
from pydoc_data.topics import topics

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raypipe.errors import ConfigError
from raypipe.pipeline.steps.gopher_quality import GopherQuality
from raypipe.pipeline.steps.gopher_repetition import GopherRepetition
from raypipe.rows import Ragged
from tests.pipeline.steps import gopher_reference as reference
from tests.pipeline.steps.gopher_reference import QUALITY, REPETITION, STOP_WORDS
from tests.support import AWKWARD_TEXTS, as_lists, gpt2_documents, run_python, write_jsonl

PROSE = list(dict.fromkeys(topics.values()))
AWKWARD = [
    *AWKWARD_TEXTS,
    *("\n", "\n\n \n", "a", "\x00", "a\x00 a a\x00 a", "...", "....", "......", ".. .", "…\n…", "a... \r\nb"),
    *("a b\r\n\r\na  b\r\n", "a\n\u3000\na", "a\rb\ra", "a b\nc\n\na\nb c", "ab c\na bc", "\n\na\n\n"),
    *("The, (OF) «and» WİTH", "t.he the's _to_ 😀be😀", "\u00a0•x\n\t- y\nz -", "e\u0301 é ² ⅷ \u0301 𝒜 𠀀"),
    *("a\u200bb a\x1cb a\ufeffb", "a " * 40, "a b " * 20 + "a", "x y long er long er x y", "\U0010ffff"),
]
PIECES = [*"ab#.…-•é語😀1", "The", "of", "...", " ", " ", " ", "\n", "\n", "\n\n", "\r\n", "\u2003"]
TEXTS = st.one_of(
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=80).map("".join),
    st.lists(st.sampled_from(["a ", "bb ", "a ", "bb\n", "語語語 "]), min_size=15, max_size=90).map("".join),
    st.text(min_size=1),
)


def make(kind, **chosen):
    return kind(kind.Settings.checked(chosen, "step"), "step", "step")


def only(rule, threshold):
    kind, rules = (GopherQuality, QUALITY) if rule in QUALITY else (GopherRepetition, REPETITION)
    return make(kind, **dict.fromkeys(rules) | {rule: threshold})


def column(texts):
    """A slice, as steps often get."""
    return pa.array(["before", *texts, "after"], pa.large_string())[1:-1]


def verdicts(step, texts):
    drops = step.drops(column(texts))
    rules = dict(zip(drops.indices.tolist(), drops.rules, strict=True))
    return [rules.get(index) for index in range(len(texts))]


def measures(step, texts):
    text = Ragged.from_bytes_array(column(texts))
    text.values.flags.writeable = False
    return [dict(zip(step.rules, row, strict=True)) for row in step.measures(text.values, text.offsets)]


def check(texts):
    quality, repetition = (list(map(each, texts)) for each in (reference.quality, reference.repetition))
    assert measures(make(GopherQuality, min_stop_words=len(STOP_WORDS)), texts) == quality
    assert measures(make(GopherRepetition, **dict.fromkeys(REPETITION)), texts) == repetition
    assert verdicts(make(GopherQuality), texts) == [reference.first_broken(m, QUALITY) for m in quality]
    expected = [reference.first_broken(each, REPETITION) for each in repetition]
    assert verdicts(make(GopherRepetition), texts) == expected


def distinct(count, start=0):
    """Words of five characters."""
    return [f"w{number:04}" for number in range(start, start + count)]


def with_ngram_twice(n, words):
    gram = distinct(n)
    return " ".join([*gram, *distinct(words - 2 * n, n), *gram])


def test_real_text_is_measured_as_the_reference_does(texts):
    check([*PROSE, *texts])


def test_awkward_text_is_measured_as_the_reference_does():
    check(AWKWARD)


def test_every_character_is_classed_as_the_reference_does():
    points = [*range(0x3100), *range(0x3100, 0xD800, 61), *range(0xE000, sys.maxunicode, 211)]
    texts = [f"{chr(point)}the 1{chr(point)}1" for point in points]
    assert measures(make(GopherQuality), texts) == list(map(reference.quality, texts))


@settings(max_examples=200)
@given(st.lists(TEXTS, min_size=1, max_size=5))
def test_any_text_is_measured_as_the_reference_does(texts):
    check(texts)


@given(
    st.lists(TEXTS, min_size=1, max_size=5),
    st.fixed_dictionaries(dict.fromkeys(REPETITION, st.sampled_from([None, 0, 0.25, 0.5, 0.75, 1]))),
)
def test_the_first_broken_rule_is_named_with_any_thresholds(texts, thresholds):
    expected = [reference.first_broken(reference.repetition(text), thresholds) for text in texts]
    assert verdicts(make(GopherRepetition, **thresholds), texts) == expected


# For each rule: a text that is exactly at the paper's threshold, and one that is just past it.
BOUNDARIES = {
    "min_words": ("a " * 50, "a " * 49),
    "max_words": ("a " * 100_000, "a " * 100_001),
    "min_mean_word_length": ("éé éééé", "éé ééé"),
    "max_mean_word_length": ("語" * 10, "語" * 11),
    "max_hashes_per_word": ("#" + "a " * 10, "#" + "a " * 9),
    "max_ellipses_per_word": ("…....." + "a " * 20, "…......" + "a " * 20),
    "max_bullet_lines": (" • a\n\n" * 9 + "b", " • a\n\n" * 10 + "b"),
    "max_ellipsis_lines": ("a... \n" * 3 + "b\n" * 7, "a... \n" * 3 + "b\n\n" * 6),
    "min_alphabetic_words": ("1a b c é 2", "1a b é 2"),
    "min_stop_words": ("The end of.", "the The other"),
    "max_duplicate_lines": ("\n".join("aaaabcdefg"), "\n".join("aaaabcdef")),
    "max_duplicate_paragraphs": ("\n\n".join("aaaabcdefg"), "\n\n".join("aaaabcdef")),
    "max_duplicate_line_characters": ("a b\nccc ddd\na b", "a b\nccc dd\na b"),
    "max_duplicate_paragraph_characters": ("a\nb\n\ncccddd\n\na\nb", "a\nb\n\ncccdd\n\na\nb"),
    **{
        f"max_{kind}_{n}gram_characters": (text, text.replace(f"w{n:04}", "word"))
        for kind, n, text in (
            ("top", 2, with_ngram_twice(2, 20)),
            ("top", 3, with_ngram_twice(3, 33).replace("w0000", "w0000000").replace("w0009", "w" * 34)),
            ("top", 4, with_ngram_twice(4, 50)),
            ("duplicate", 5, with_ngram_twice(5, 33).replace("w0000", "w" * 10).replace("w0009", "w" * 30)),
            ("duplicate", 6, with_ngram_twice(6, 38).replace("w0000", "w" * 10).replace("w0009", "w" * 55)),
            ("duplicate", 7, with_ngram_twice(7, 58).replace("w0000", "w" * 9).replace("w0009", "w" * 7)),
            ("duplicate", 8, with_ngram_twice(8, 69).replace("w0000", "w" * 7).replace("w0009", "w" * 6)),
            ("duplicate", 9, with_ngram_twice(9, 80).replace("w0000", "w" * 4).replace("w0019", "w" * 7)),
            ("duplicate", 10, with_ngram_twice(10, 100)),
        )
    },
}


@pytest.mark.parametrize(("rule", "threshold"), (QUALITY | REPETITION).items())
def test_a_text_at_a_threshold_stays_and_one_past_it_goes(rule, threshold):
    at, past = BOUNDARIES[rule]
    assert (reference.quality if rule in QUALITY else reference.repetition)(at)[rule] == threshold
    assert verdicts(only(rule, threshold), [at, past]) == [None, rule]
    assert verdicts(only(rule, None), [at, past]) == [None, None]


def test_zero_is_a_threshold_and_does_not_turn_a_rule_off():
    assert verdicts(only("max_hashes_per_word", 0), ["a b", "a #b"]) == [None, "max_hashes_per_word"]


@pytest.mark.parametrize(
    ("stop_words", "kept", "dropped"),
    [
        (["der", "Für", "und"], "FÜR „der“", "the of für fur"),
        (["της", "και"], "ΤΗΣ Και;", "της της"),
        (["के", "है"], "के है।", "की है"),
        (["c'est", "à"], "C'est À", "cest à"),
        (distinct(1000), "w0000 w0999", "w0500 w1000"),
    ],
)
def test_stop_words_of_another_language(stop_words, kept, dropped):
    step = make(GopherQuality, **dict.fromkeys(QUALITY) | {"min_stop_words": 2, "stop_words": stop_words})
    assert verdicts(step, [kept, dropped, kept]) == [None, "min_stop_words", None]


def test_no_stop_words_are_needed_when_their_rule_is_off():
    step = make(GopherQuality, min_words=1, min_stop_words=None, stop_words=[])
    assert verdicts(step, ["some words"]) == [None]


def test_huge_texts_between_small_ones():
    million = " ".join(map(str, range(1_000_000)))
    texts = ["a b", "word " * 1_000_000, "x" * 5_000_000, "a\n" * 1_000_000, f"{million}\n{million}", "a b"]
    found = measures(make(GopherRepetition, **dict.fromkeys(REPETITION)), texts)
    assert [each["max_duplicate_10gram_characters"] for each in found] == [0, 0.999999, 0, 0.999999, 0.5, 0]
    assert [each["max_duplicate_lines"] for each in found] == [0, 0, 0, 0.999999, 0.5, 0]
    assert found[1]["max_top_4gram_characters"] == 1


def test_words_that_collide_in_a_polynomial_hash_are_told_apart():
    word = "".join("ab"[number.bit_count() % 2] for number in range(4096))
    check([f"{word}\n{word.translate(str.maketrans('ab', 'ba'))}", " ".join(word)])


@pytest.mark.parametrize(
    ("step", "chosen", "message"),
    [
        ("gopher_quality", {"min_words": 200_000}, r": min_words \(200000\) is above max_words"),
        ("gopher_quality", {"max_mean_word_length": 2}, ": min_mean_word_length .* is above max_mean"),
        ("gopher_quality", {"min_words": None, "max_words": 1}, ": min_stop_words .* is above max_words"),
        ("gopher_quality", {"stop_words": ["der", "Der"]}, r": min_stop_words .* stop_words \(1\)"),
        ("gopher_quality", {"stop_words": ["a", "of the"]}, ".stop_words.1: expected one word"),
        ("gopher_quality", {"stop_words": ["a", ""]}, ".stop_words.1: expected one word"),
        ("gopher_quality", {"stop_words": ["a", "etc."]}, ".stop_words.1: expected one word"),
        ("gopher_quality", {"stop_words": "the"}, ".stop_words: "),
        ("gopher_quality", {"min_words": -1}, ".min_words: "),
        ("gopher_quality", {"min_words": False}, ".min_words: expected a number"),
        ("gopher_quality", {"max_bullet_lines": 90}, ".max_bullet_lines: "),
        ("gopher_quality", {"min_word": 5}, ': unknown key "min_word". Did you mean "min_words"'),
        ("gopher_repetition", {"max_duplicate_lines": 1.1}, ".max_duplicate_lines: "),
        ("gopher_repetition", {"max_top_2gram_characters": math.nan}, ".max_top_2gram_characters: "),
    ],
)
def test_wrong_settings_are_refused_before_any_work(read, corpus, no_tasks, step, chosen, message):
    with pytest.raises(ConfigError, match=f"sources.web.steps.0.{step}{message}"):
        read(corpus, steps=[{step: chosen}])


def test_the_recipe_holds_every_setting():
    assert make(GopherRepetition).recorded() == REPETITION
    recorded = make(GopherQuality, max_words=None, stop_words=["Und", "der", "und"]).recorded()
    assert recorded == QUALITY | {"max_words": None, "stop_words": ["der", "und"]}


def test_making_the_steps_does_not_import_numba():
    code = """
import sys
from raypipe.pipeline.steps.gopher_quality import GopherQuality
from raypipe.pipeline.steps.gopher_repetition import GopherRepetition
for kind in (GopherQuality, GopherRepetition):
    kind(kind.Settings(), "", "").recorded()
print("numba" in sys.modules)
"""
    assert run_python(code).stdout.strip() == "False"


def test_a_build_keeps_what_the_reference_keeps_and_names_each_rule(read, tmp_path, texts):
    texts = [*PROSE, *texts, f"{PROSE[0]}\n\n" * 3]
    removed, kept = [], []
    for number, text in enumerate(texts):
        if rule := reference.first_broken(reference.quality(text), QUALITY):
            removed.append((str(number), "gopher_quality", rule))
        elif rule := reference.first_broken(reference.repetition(text), REPETITION):
            removed.append((str(number), "gopher_repetition", rule))
        else:
            kept.append(text)
    path = write_jsonl(tmp_path / "in.jsonl", texts)
    data = read(path, id_field="id", steps=["gopher_quality", "gopher_repetition"])
    assert [(each["id"], each["reason"], each["detail"]) for each in data.removed().to_pylist()] == removed
    assert {reason for _, reason, _ in removed} == {"gopher_quality", "gopher_repetition"}
    assert sorted(row["input_ids"] for row in as_lists(data["train"])) == sorted(gpt2_documents(kept))


def test_a_changed_threshold_rebuilds_and_null_turns_a_rule_off(read, tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", ["with the river", "along with the river", PROSE[0]])
    counts = [
        len(read(path, steps=[{"gopher_quality": {"min_words": least}}]).removed()) for least in (50, 4, None)
    ]
    assert counts == [2, 1, 0]
