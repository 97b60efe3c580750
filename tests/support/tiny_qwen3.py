"""Write a two-layer Qwen3 with random weights and a byte-level tokenizer to a folder."""

import sys

import torch
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM
from transformers.convert_slow_tokenizer import bytes_to_unicode

from tests.support.models import CONTEXT, MARKERS, TEMPLATE, TOKEN_IDS


def tokenizer():
    vocabulary = {symbol: byte for byte, symbol in bytes_to_unicode().items()}
    backend = Tokenizer(models.BPE(vocabulary, merges=[]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    # As in Qwen3, only the <|...|> markers are special, and so hidden from the text.
    backend.add_tokens(
        [
            AddedToken(marker, special=marker.startswith("<|"), normalized=False)
            for marker in MARKERS
        ]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        extra_special_tokens=["<|im_start|>"],
        chat_template=TEMPLATE.read_text(),
        model_max_length=CONTEXT,
    )


def model():
    torch.manual_seed(0)
    config = Qwen3Config(
        vocab_size=256 + len(MARKERS),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        max_position_embeddings=CONTEXT,
        eos_token_id=TOKEN_IDS["<|im_end|>"],
        pad_token_id=TOKEN_IDS["<|endoftext|>"],
    )
    return Qwen3ForCausalLM(config)


if __name__ == "__main__":
    tokenizer().save_pretrained(sys.argv[1])
    model().save_pretrained(sys.argv[1])
