# yaml-language-server: $schema=../docs/reference/job.schema.json
# Two sources packed into one dataset:  raypipe build --config jobs/mix.yaml
# Credentials come from each node's environment (AWS_ACCESS_KEY_ID and so on), not from this file.
output: s3://tokens/mix

sources:
  web:
    path: "s3://raw/web/**/*.jsonl.zst"
  books:
    path: s3://raw/books
    text_field: content

tokenizer:
  name: openai-community/gpt2

packing:
  strategy: best_fit # whole documents share a row where they fit
  seq_len: 2048
  overflow: split    # a longer document continues in other rows, so no token is lost

formats: [parquet, mds]

splits: {train: 0.99, validation: 0.01}

loader: {shuffle: true, num_workers: 2, prefetch_factor: 4} # defaults for raypipe.dataloader
