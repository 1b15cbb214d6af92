"""The Gopher rules as docs/gopher.md states them, with no thought of speed."""

import unicodedata
from collections import Counter
from itertools import groupby

STOP_WORDS = ("the", "be", "to", "of", "and", "that", "have", "with")
BULLETS = "-*–•‣⁃∙·◦○●▪■□▶►"
QUALITY = {
    "min_words": 50,
    "max_words": 100_000,
    "min_mean_word_length": 3,
    "max_mean_word_length": 10,
    "max_hashes_per_word": 0.1,
    "max_ellipses_per_word": 0.1,
    "max_bullet_lines": 0.9,
    "max_ellipsis_lines": 0.3,
    "min_alphabetic_words": 0.8,
    "min_stop_words": 2,
}
REPETITION = {
    "max_duplicate_lines": 0.3,
    "max_duplicate_paragraphs": 0.3,
    "max_duplicate_line_characters": 0.2,
    "max_duplicate_paragraph_characters": 0.2,
    "max_top_2gram_characters": 0.2,
    "max_top_3gram_characters": 0.18,
    "max_top_4gram_characters": 0.16,
    "max_duplicate_5gram_characters": 0.15,
    "max_duplicate_6gram_characters": 0.14,
    "max_duplicate_7gram_characters": 0.13,
    "max_duplicate_8gram_characters": 0.12,
    "max_duplicate_9gram_characters": 0.11,
    "max_duplicate_10gram_characters": 0.1,
}


def first_broken(measures, thresholds):
    for rule, measure in measures.items():
        limit = thresholds[rule]
        if limit is not None and (measure < limit if rule.startswith("min_") else measure > limit):
            return rule
    return None


def quality(text, stop_words=STOP_WORDS):
    words = text.split()
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    return {
        "min_words": len(words),
        "max_words": len(words),
        "min_mean_word_length": ratio(characters(words), len(words)),
        "max_mean_word_length": ratio(characters(words), len(words)),
        "max_hashes_per_word": ratio(text.count("#"), len(words)),
        "max_ellipses_per_word": ratio(text.count("...") + text.count("…"), len(words)),
        "max_bullet_lines": ratio(sum(line[0] in BULLETS for line in lines), len(lines)),
        "max_ellipsis_lines": ratio(sum(line.endswith(("...", "…")) for line in lines), len(lines)),
        "min_alphabetic_words": ratio(sum(any(map(str.isalpha, word)) for word in words), len(words)),
        "min_stop_words": len(set(map(bare, words)) & set(map(bare, stop_words))),
    }


def repetition(text):
    words, all_lines = text.split(), [tuple(line.split()) for line in text.split("\n")]
    lines = [line for line in all_lines if line]
    paragraphs = [sum(run, ()) for has_words, run in groupby(all_lines, bool) if has_words]
    total = characters(words)
    measures = {}
    for name, blocks in (("line", lines), ("paragraph", paragraphs)):
        copies = [blocks[at] for at in duplicates(blocks)]
        measures[f"max_duplicate_{name}s"] = ratio(len(copies), len(blocks))
        measures[f"max_duplicate_{name}_characters"] = ratio(sum(map(characters, copies)), total)
    for n in range(2, 11):
        grams = [tuple(words[at : at + n]) for at in range(len(words) - n + 1)]
        kind, starts = ("top", places_of_top(grams)) if n <= 4 else ("duplicate", duplicates(grams))
        covered = {at for start in starts for at in range(start, start + n)}
        measures[f"max_{kind}_{n}gram_characters"] = ratio(characters(words[at] for at in covered), total)
    return {rule: measures[rule] for rule in REPETITION}


def duplicates(items):
    """The places of those that equal an earlier one."""
    first = {}
    return [at for at, item in enumerate(items) if first.setdefault(item, at) != at]


def places_of_top(grams):
    counts = Counter(grams)
    top = max(grams, key=counts.get, default=None)  # the first of equals
    return [at for at, gram in enumerate(grams) if gram == top and counts[top] > 1]


def bare(word):
    word = word.strip("".join(each for each in word if unicodedata.category(each)[0] in "PS"))
    return "".join(each.lower()[0] for each in word).replace("ς", "σ")


def characters(words):
    return sum(map(len, words))


def ratio(part, whole):
    return part / whole if whole else 0
