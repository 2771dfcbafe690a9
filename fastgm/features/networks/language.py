"""A language model's last layer, pooled over a text's real tokens."""

import re
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fastgm.errors import InputError
from fastgm.features.networks import Network
from fastgm.features.networks.weights import pretrained

# A long text is first cut at a space after this many characters for each token that the model reads.
CUT_CHARACTERS, SPACE_BETWEEN_WORDS = 8, re.compile(r"\b \b")


def load_language_model(
    place: Path, device: Any, bfloat16: bool, *, most_tokens: int, pooling: str, unit_length: bool
) -> Network:
    """`pooling` is "mean", "first" or "last". A model with a projection for texts, as CLIP, uses that."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    if not place.is_dir():
        raise InputError(f"{place} is one file, but a text model needs its folder, with the tokenizer")
    tokenizer = AutoTokenizer.from_pretrained(place, trust_remote_code=False)
    # Without its files, transformers makes up a tokenizer that knows no words.
    files = ["tokenizer.json", *tokenizer.vocab_files_names.values()]
    if files[1:] and not any((place / file).exists() for file in files):
        raise InputError(f"{place} has no tokenizer")
    model, _ = pretrained(AutoModel, place)
    model = (model.get_encoder() if model.config.is_encoder_decoder else model).to(device)
    model.config.use_cache = False
    most_tokens = min(most_tokens, tokenizer.model_max_length)
    tokenizing = threading.Lock()  # Truncation is a setting of the shared tokenizer.
    only_tokens = {"return_attention_mask": False, "return_token_type_ids": False}

    def tokenize(texts: list[str]) -> list[list[int]]:
        with tokenizing:
            return tokenizer(texts, truncation=True, max_length=most_tokens, **only_tokens)["input_ids"]

    def beginning(text: str) -> str:
        """A tokenizer would go through a whole book before it truncates."""
        space = SPACE_BETWEEN_WORDS.search(text, CUT_CHARACTERS * most_tokens)
        return text[: space.start()] if space and tokenizer.truncation_side == "right" else text

    def prepare(given: Iterable[str]) -> list[np.ndarray]:
        texts, prepared = list(given), []
        beginnings = list(map(beginning, texts))
        for text, cut, tokens in zip(texts, beginnings, tokenize(beginnings), strict=True):
            if len(cut) < len(text) and len(tokens) < most_tokens:
                [tokens] = tokenize([text])
            # GPT-2 has no token for an empty text, but would have ended one with this.
            prepared.append(np.array(tokens or [tokenizer.eos_token_id or 0], np.int32))
        return prepared

    def forward(texts: list[np.ndarray]) -> Any:
        counts = np.array(list(map(len, texts)))
        # Padding comes last and is masked, so its token does not matter.
        padded = np.zeros((len(texts), counts.max()), np.int64)
        padded[np.arange(counts.max()) < counts[:, None]] = np.concatenate(texts)
        tokens, lengths = (torch.from_numpy(each).to(device) for each in (padded, counts))
        is_real = torch.arange(tokens.shape[1], device=device) < lengths[:, None]
        if hasattr(model, "get_text_features"):
            return model.get_text_features(input_ids=tokens, attention_mask=is_real.long()).pooler_output
        states = model(input_ids=tokens, attention_mask=is_real.long()).last_hidden_state
        if pooling == "mean":
            features = (states * is_real[..., None]).sum(dim=1) / lengths[:, None]
        else:
            features = states[
                torch.arange(len(texts), device=device), lengths - 1 if pooling == "last" else 0
            ]
        return torch.nn.functional.normalize(features) if unit_length else features

    return Network(prepare, forward)
