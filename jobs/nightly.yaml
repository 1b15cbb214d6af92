# yaml-language-server: $schema=../docs/reference/job.schema.json
# A bucket that keeps changing. Each run builds what is new or changed and publishes the next version:
#   raypipe plan --config jobs/nightly.yaml
#   raypipe submit --config jobs/nightly.yaml --address http://127.0.0.1:8265
output: s3://tokens/nightly

sources:
  web:
    path: "s3://raw/web/**/*.jsonl.zst" # a glob that leaves out uploads under a temporary name

tokenizer:
  name: openai-community/gpt2 # set a revision too: a change to its file on the Hub would stop the job

packing:
  strategy: concat # every row is full, and a document may continue in the next
  seq_len: 4096

formats: [mds]
mds:
  compression: zstd

on_bad_record: skip    # counted and listed, so that one broken line does not cost a night
on_deleted_input: drop # a file that is taken down leaves the next version

ray:
  workers: 32 # leaves the rest of a shared cluster alone
