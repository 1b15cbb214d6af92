# yaml-language-server: $schema=../docs/reference/job.schema.json
# Documents for ModernBERT's dataset classes and its packer:  raypipe build --config jobs/modernbert.yaml
# The summary ends with the section to paste into ModernBERT's YAML.
output: s3://tokens/modernbert
preset: modernbert

sources:
  web: "s3://raw/web/**/*.jsonl.zst"

tokenizer: answerdotai/ModernBERT-base

packing:
  seq_len: 1024 # a longer document becomes pieces, each with [CLS] and [SEP]

splits: {train: 0.99, validation: 0.01}
