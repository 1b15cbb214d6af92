# yaml-language-server: $schema=../docs/reference/job.schema.json
# CEPE's mix of RedPajama, from text to sampled windows in one build:  raypipe build --config jobs/cepe.yaml
output: s3://tokens/cepe
preset: cepe

sources: # each is a domain, and its weight is its part of every quota
  arxiv: {path: s3://raw/redpajama/arxiv, weight: 0.025}
  book: {path: s3://raw/redpajama/book, weight: 0.045}
  c4-rp: {path: s3://raw/redpajama/c4, weight: 0.15}
  cc: {path: s3://raw/redpajama/common_crawl, weight: 0.67}
  github: {path: s3://raw/redpajama/github, weight: 0.045}
  stackexchange: {path: s3://raw/redpajama/stackexchange, weight: 0.02}
  wiki: {path: s3://raw/redpajama/wikipedia, weight: 0.045}

tokenizer: meta-llama/Llama-2-7b-hf # gated: the driver needs HF_TOKEN

packing:
  strategy: window
  seq_len: 8192
  prefix_len: 4096 # for the encoder. The rest is the decoder's
  stride: 4096
  # For CEPE's set of long documents, keep only arxiv and book, and set this to false.
  across_documents: true

splits: # documents are divided first, so no text is in two splits
  test: {share: 0.01, rows: 35_000}
  train: {share: 0.49, rows: 2_500_000}
  retrieval:
    share: 0.5
    rows: 200_000_000
    # A chunk of 512 tokens as the prefix, then the chunk that follows it, which may be short.
    packing: {seq_len: 1024, prefix_len: 512, stride: 512, across_documents: false, tail: keep, min_tokens: 512}

unit_bytes: 1GB # for terabytes of input
