# yaml-language-server: $schema=../docs/reference/job.schema.json
# Raw web text to pretraining data: filter, deduplicate, decontaminate, tokenize and pack.
# From the top of the repository, so that jobs.cleaning is found:
#   raypipe plan --config jobs/web.yaml
#   raypipe submit --config jobs/web.yaml --address http://127.0.0.1:8265
output: s3://tokens/web

sources:
  crawl:
    path: "s3://raw/crawl/**/*.jsonl.zst"
    id_field: id
    steps: # in this order, so the cheapest comes first
      - where: "meta.lang = 'en' AND meta.lang_score > 0.65"
      - python: {function: "jobs.cleaning:strip_menus", name: only_menus}
      - gopher_quality
      - gopher_repetition
  wiki:
    path: s3://raw/wiki
    id_field: id
  heldout:
    path: s3://raw/heldout
    id_field: id
    into: test # whole, and any copy of it leaves the other splits

dedup: {mode: near, prefer: [wiki]}
decontaminate:
  against:
    - {path: s3://raw/evals/questions.jsonl, text_field: question}
exclude: s3://raw/takedowns.txt # an id on each line

splits: {train: 0.99, validation: 0.01}
split_by: id # a page stays in its split when its cleaning changes

tokenizer:
  name: openai-community/gpt2

packing:
  seq_len: 2048

on_bad_record: skip
on_deleted_input: drop
