"""Download the tokenizers that the tests use into the Hugging Face cache, so that they run offline."""

from huggingface_hub import hf_hub_download

_USUAL = ("tokenizer.json", "tokenizer_config.json", "config.json")
FILES = {
    "openai-community/gpt2": _USUAL,
    "answerdotai/ModernBERT-base": _USUAL,
    "google-bert/bert-base-uncased": _USUAL,
    "FacebookAI/roberta-base": _USUAL,
    "FacebookAI/xlm-roberta-base": _USUAL,
    "HuggingFaceTB/SmolLM2-135M-Instruct": _USUAL,
    "google-t5/t5-small": (*_USUAL, "spiece.model"),
}

if __name__ == "__main__":
    for repository, filenames in FILES.items():
        for filename in filenames:
            hf_hub_download(repository, filename)
