sources: {web: 's3://origins/a.json.gz'}
tokenizer: {eos: </s>, name: 's3://origins/tokenizer.json'}
packing: {seq_len: 16}
formats: [mds]
unit_bytes: 1000
