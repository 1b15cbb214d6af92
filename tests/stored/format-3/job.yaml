sources:
  web:
    path: s3://format-3/web
    id_field: id
    steps:
      - where: "id <> 'unwanted'"
      - python: cleaning:lower
      - gopher_quality: {min_words: 10, min_mean_word_length: null, min_stop_words: null}
  held: {path: s3://format-3/held, id_field: id, into: test}
dedup: near
decontaminate: {against: [s3://format-3/items.jsonl]}
exclude: [private]
split_by: id
splits: {train: 0.4, validation: 0.6}
packing: {strategy: none}
formats: [parquet]
tokenizer: {eos: </s>, name: s3://format-3/tokenizer.json}
