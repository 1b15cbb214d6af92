chat:
  formats: [mds, parquet]
  keep_columns: [id]
  packing: {strategy: none}
  preset: trl
  sources: {chats: 's3://format-2/chats.jsonl'}
  tokenizer: {chat_template: 's3://format-2/chat.jinja', eos: </s>, name: 's3://format-2/tokenizer.json'}
megatron:
  formats: [megatron]
  on_bad_record: skip
  packing: {seq_len: 12}
  sources: {web: 's3://format-2/web'}
  tokenizer: {eos: </s>, name: 's3://format-2/tokenizer.json'}
sampled:
  on_bad_record: skip
  packing: {seq_len: 4}
  preset: cepe
  sources:
    books: {path: 's3://format-2/books', weight: 2}
    web: {path: 's3://format-2/web', weight: 3}
  splits:
    train: {rows: 5}
  tokenizer: {eos: </s>, name: 's3://format-2/tokenizer.json'}
