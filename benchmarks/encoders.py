"""An encoder from files to features, beside a plain float32 loop: speed, and the change in scores.

    python -m benchmarks.encoders REAL GENERATED [NAME] [--device cuda] [--weights PATH]

The sets are folders of images, or text files. Each side runs in a fresh process with an empty feature cache.
The total includes imports and loading; the rate is that of GENERATED, which is encoded second.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

LANGUAGE_MODELS = {"minilm": 256, "gpt2": 1024, "gpt2-large": 1024}


def plain_images(name, device, weights):
    import torch
    from PIL import Image

    if name == "inception":
        from torch_fidelity import FeatureExtractorInceptionV3

        model = FeatureExtractorInceptionV3(name, ["2048"], weights).to(device)
    else:
        from transformers import AutoModel, CLIPVisionModelWithProjection, image_utils

        kind, side = (CLIPVisionModelWithProjection, 336) if name == "clip" else (AutoModel, 224)
        model = kind.from_pretrained(weights, dtype=torch.float32).to(device).eval()
        prefix = "OPENAI_CLIP" if name == "clip" else "IMAGENET_DEFAULT"
        mean, deviation = (np.float32(getattr(image_utils, f"{prefix}_{each}")) for each in ("MEAN", "STD"))

    def encode(files):
        """For Inception the images are of one size, and for CLIP they are square."""
        images = [Image.open(file).convert("RGB") for file in files]
        if name == "inception":
            return model(torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).to(device))[0]
        pixels = np.stack([image.resize((side, side), Image.BICUBIC) for image in images]).astype(np.float32)
        output = model(torch.from_numpy((pixels / 255 - mean) / deviation).permute(0, 3, 1, 2).to(device))
        return torch.nn.functional.normalize(output.image_embeds) if name == "clip" else output.pooler_output

    return encode


def plain_texts(name, device, weights):
    import torch
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(weights, dtype=torch.float32).to(device).eval()
    tokenizer = AutoTokenizer.from_pretrained(weights)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def encode(texts):
        options = {"padding": True, "truncation": True, "max_length": LANGUAGE_MODELS[name]}
        tokens = tokenizer(texts, return_tensors="pt", **options).to(device)
        states, mask = model(**tokens).last_hidden_state, tokens["attention_mask"]
        if name == "minilm":
            return torch.nn.functional.normalize((states * mask[..., None]).sum(dim=1))
        return states[torch.arange(len(texts)), mask.sum(dim=1) - 1]

    return encode


def plain_side(name, device, weights):
    import torch

    encode = (plain_texts if name in LANGUAGE_MODELS else plain_images)(name, device, weights)
    step = 16 if device == "cpu" else 64

    def features(source):
        if name in LANGUAGE_MODELS:
            items = Path(source).read_text("utf-8").splitlines()
        else:  # In natural order, if the names are numbers.
            items = sorted(Path(source).iterdir(), key=lambda path: (len(path.name), path.name))
        with torch.inference_mode():
            batches = [encode(items[start : start + step]).cpu() for start in range(0, len(items), step)]
        return torch.cat(batches).float().numpy()

    return features


def fastgm_side(name, device, weights):
    from fastgm.features.network_encoder import NetworkEncoder

    encoder = NetworkEncoder(name, device=device, weights=weights)
    return lambda source: encoder.encode(encoder.open(source, "source")).array


def run(side, sources, *options):
    features = side(*options)
    real, start = features(sources[0]), time.perf_counter()
    generated = features(sources[1])
    return real, generated, len(generated) / (time.perf_counter() - start)


def compare(real, generated, name, device, weights):
    import fastgm as gm
    from fastgm.features.catalogue import MODELS

    found, places = [], (weights or MODELS[name].repository, weights)
    for side, place in zip((plain_side, fastgm_side), places, strict=True):
        with tempfile.TemporaryDirectory() as os.environ["FASTGM_CACHE_DIR"]:
            start = time.perf_counter()
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                *sets, rate = process.submit(run, side, (real, generated), name, device, place).result()
            print(f"{side.__name__}: {time.perf_counter() - start:.1f} s in all, {rate:,.1f} a second")
            found.append(sets)
    plain, ours = map(np.concatenate, found)
    print(
        f"{len(ours):,} rows of features differ by {np.linalg.norm(ours - plain) / np.linalg.norm(plain):.1e}"
    )
    for metric in (gm.frechet_distance, gm.kid):
        exact, near = (metric(*sets) for sets in found)
        print(f"{exact.name}: {exact.value:.7g} ± {exact.stderr or 0:.2g} plain, {near.value:.7g} fastgm")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real")
    parser.add_argument("generated")
    parser.add_argument("name", nargs="?", default="dinov2-small")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--weights")
    compare(**vars(parser.parse_args()))
