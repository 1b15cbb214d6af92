# The last job of each dataset here. The release at 5c0df16 built them, and each holds a wrong result.
common:
  formats: [parquet]
  on_deleted_input: keep
  packing: {strategy: none}
  tokenizer: {chat_template: 's3://wrong/chat.jinja', eos: </s>, name: 's3://wrong/tokenizer.json'}
# The source books, read by the field body, left the config. Only version 1 describes it.
forgotten:
  sources: {web: ['s3://wrong/a.jsonl', 's3://wrong/lang=en/b.jsonl']}
# Then books came back with the field text, and version 3 says so of its old rows.
misdescribed:
  sources:
    {web: 's3://wrong/a.jsonl', more: 's3://wrong/lang=en/b.jsonl', books: 's3://wrong/books.jsonl', extra: 's3://wrong/a.jsonl'}
# The source was named web in version 1.
renamed:
  sources: {crawl: 's3://wrong/a.jsonl'}
delta:
  sources: {table: 's3://wrong/table'}
partition:
  keep_columns: {lang: str}
  sources: {plain: 's3://wrong/a.jsonl', web: 's3://wrong/lang=en/b.jsonl'}
chat:
  sources: {plain: 's3://wrong/a.jsonl', chats: {path: 's3://wrong/parts.jsonl', kind: messages}}
numbers:
  keep_columns: {n: int}
  on_bad_record: skip
  sources: {web: 's3://wrong/numbers.jsonl'}
