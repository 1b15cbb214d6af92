"""Listing a source: files, tables with a log, Hugging Face datasets and raypipe's own."""
