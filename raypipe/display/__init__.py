"""Stats and rows for people, from the dicts that `--json` prints."""

from raypipe.display.consumers import consumer_config
from raypipe.display.page import html_summary
from raypipe.display.summary import row_text, summary, table_rows
from raypipe.display.words import plural, printable, size

__all__ = [
    "consumer_config",
    "html_summary",
    "plural",
    "printable",
    "row_text",
    "size",
    "summary",
    "table_rows",
]
