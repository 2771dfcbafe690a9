"""A language model's last layer, pooled over a text's real tokens."""

import threading
from pathlib import Path
from typing import Any

from fastgm.errors import InputError
from fastgm.features.networks import Network
from fastgm.features.networks.weights import pretrained


def load_language_model(
    place: Path, device: str, bfloat16: bool, *, most_tokens: int, pooling: str, unit_length: bool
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

    def prepare(text: str) -> Any:
        with tokenizing:
            tokens = tokenizer(text, truncation=True, max_length=most_tokens)["input_ids"]
        # GPT-2 has no token for an empty text, but would have ended one with this.
        return torch.tensor(tokens or [tokenizer.eos_token_id or 0])

    def forward(texts: list[Any]) -> Any:
        # Padding comes last and is masked, so its token does not matter.
        tokens = torch.nn.utils.rnn.pad_sequence(texts, batch_first=True).to(device)
        lengths = torch.tensor([len(text) for text in texts], device=device)
        is_real = torch.arange(tokens.shape[1], device=device) < lengths[:, None]
        if hasattr(model, "get_text_features"):
            return model.get_text_features(input_ids=tokens, attention_mask=is_real.long()).pooler_output
        states = model(input_ids=tokens, attention_mask=is_real.long()).last_hidden_state
        if pooling == "mean":
            features = (states * is_real[..., None]).sum(dim=1) / lengths[:, None]
        else:
            features = states[torch.arange(len(texts)), lengths - 1 if pooling == "last" else 0]
        return torch.nn.functional.normalize(features) if unit_length else features

    return Network(prepare, forward)
