compressed:
  formats: [mds]
  mds: {compression: zstd}
  on_bad_record: skip
  packing: {strategy: none}
  sources: {books: 's3://format-1/books', web: 's3://format-1/web'}
  tokenizer: {eos: </s>, name: 's3://format-1/tokenizer.json'}
packed:
  on_bad_record: skip
  packing: {seq_len: 12}
  sources: {books: 's3://format-1/books', web: 's3://format-1/web'}
  splits: {test: 0.3, train: 0.7}
  tokenizer: {eos: </s>, name: 's3://format-1/tokenizer.json'}
