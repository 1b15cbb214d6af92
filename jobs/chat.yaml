# yaml-language-server: $schema=../docs/reference/job.schema.json
# Conversations for TRL's SFTTrainer:  raypipe build --config jobs/chat.yaml
# Only the answers have labels. The summary ends with the lines that make the trainer.
output: s3://tokens/chat
preset: trl

sources:
  chats: s3://raw/chats # {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", ...}]}
  questions: {path: s3://raw/questions, prompt_field: question, completion_field: answer}

tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct # its chat template is used

packing:
  seq_len: 2048 # whole conversations share a row. A longer one is dropped and counted

splits: {train: 0.98, test: 0.02}
