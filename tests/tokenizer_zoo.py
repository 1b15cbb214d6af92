"""Tokenizers of each kind, and their ids straight from the reference libraries."""

import io
import json
import random
from pathlib import Path

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import Tokenizer

from tests.support import GPT2, hub_file, real_texts

MODERNBERT = "answerdotai/ModernBERT-base"
BERT = "google-bert/bert-base-uncased"
ROBERTA = "FacebookAI/roberta-base"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
T5 = "google-t5/t5-small"
XLMR = "FacebookAI/xlm-roberta-base"

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def train_sentencepiece(**settings):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line for text in real_texts() for line in text.split("\n")),
        model_writer=model,
        **{"vocab_size": 1500, "model_type": "bpe", "byte_fallback": True, "minloglevel": 2, **settings},
    )
    return model.getvalue()


def llama2_like():
    """No normalization, and runs of spaces as pieces that all have the lowest score, as in Llama 2."""
    model = ModelProto.FromString(
        train_sentencepiece(
            normalization_rule_name="identity", remove_extra_whitespaces=False, split_digits=True
        )
    )
    for count in range(2, 17):
        model.pieces.add(piece="▁" * count, score=-1e9)
    return model.SerializeToString()


def edited(repository, **changes):
    return json.dumps(json.loads(Path(hub_file(repository)).read_bytes()) | changes).encode()


def llama3_like():
    split = {"type": "Split", "pattern": {"Regex": LLAMA3_PATTERN}, "behavior": "Isolated", "invert": False}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    return edited(GPT2, pre_tokenizer={"type": "Sequence", "pretokenizers": [split, byte_level]})


def byte_fallback_json():
    """A tokenizer.json of the kind that Llama 2 and Mistral ship."""
    from tokenizers import models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=True)
    specials = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=1500, special_tokens=specials, show_progress=False)
    tokenizer.train_from_iterator(real_texts()[:200], trainer)
    definition = json.loads(tokenizer.to_str())
    definition["added_tokens"] = definition["added_tokens"][:3]
    definition["pre_tokenizer"]["split"] = False
    return json.dumps(definition).encode()


MADE = {
    "llama2.model": llama2_like,
    "nfkc.model": train_sentencepiece,
    "symbols.model": lambda: train_sentencepiece(
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        user_defined_symbols=["<sep>", "=="],
    ),
    "llama3.json": llama3_like,
    "fallback.json": byte_fallback_json,
}


def cased_bert():
    normalizer = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True}
    return edited(BERT, normalizer=normalizer | {"lowercase": False, "strip_accents": None})


OTHERS = {
    "cased.json": cased_bert,
    "phrases.model": lambda: train_sentencepiece(split_by_whitespace=False, split_by_unicode_script=False),
}


def random_strings(count):
    atoms = [
        *" \n\t\r=-*#/_.,'\"sSa0b1▁eé中の한ﬁक😀\x00\x1c\x85\u00a0\u2000\u3000\u200b\ufeff\u212a",
        *"\u0301\u0323\u0338\u093c\u1112\u1161\u088f\u1dfb\u0d3b",
        *["'s", "'LL", " the", "in", "<0x41>", "<s>", "</s>", "<unk>", "<sep>", "＜s＞", "<mask>", "[MASK]"],
        *["[CLS]", "<|endoftext|>", "|||IP_ADDRESS|||", "[unused1]"],
        *[
            "00",
            "Σ",
            "ΑΣ",
            "İ",
            "²",
            "٣",
            "Ⅷ",
            "𝟘",
            "\x7f",
            "\r\n",
            "\u200d",
            "##",
            "<|im_end|>",
            "<extra_id_0>",
        ],
    ]
    chance = random.Random(0)

    def run():
        return chance.choice(atoms) * chance.choice((1, 1, 1, 2, 3, chance.randrange(40)))

    return ["".join(run() for _ in range(chance.randrange(6))) for _ in range(count)]


def reference_ids(path, texts, plain=True, template=False):
    if str(path).endswith(".model"):
        return sentencepiece.SentencePieceProcessor(model_file=str(path)).encode(list(texts))
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.encode_special_tokens = plain
    return [result.ids for result in tokenizer.encode_batch_fast(list(texts), add_special_tokens=template)]
