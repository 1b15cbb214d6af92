"""datatrove's Gopher verdicts on a JSONL file. Runs in its own environment; see gopher_agreement.py."""

import json
import sys

from datatrove.data import Document
from datatrove.pipeline.filters import GopherQualityFilter, GopherRepetitionFilter
from datatrove.utils.text import PUNCTUATION_SET, split_into_words


def main() -> None:
    filters = {"gopher_quality": GopherQualityFilter(), "gopher_repetition": GopherRepetitionFilter()}
    results = []
    with open(sys.argv[1], "rb") as lines:
        for record in map(json.loads, lines):
            document = Document(record["text"], "")
            kept = {name: each.filter(document) is True for name, each in filters.items()}
            tokens = None if kept == record["kept"] else split_into_words(document.text, "eng")
            results.append({"kept": kept, "tokens": tokens})
    print(json.dumps({"results": results, "punctuation": sorted(PUNCTUATION_SET)}))


if __name__ == "__main__":
    main()
