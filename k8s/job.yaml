# What the CronJob builds. Credentials belong in the Secret raypipe-storage, not here.
output: s3://tokens/web

sources:
  web:
    path: "s3://raw/web/**/*.jsonl.zst"

tokenizer:
  name: openai-community/gpt2 # the head fetches it; give an s3:// URL if it cannot reach the Hub

packing:
  seq_len: 2048

on_deleted_input: fail # or keep, or drop
