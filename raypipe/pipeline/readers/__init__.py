"""Input files to batches of text. A reader takes a Request and yields Batches or Records."""
