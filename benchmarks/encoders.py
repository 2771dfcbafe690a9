"""DINOv2 from files to features, beside a plain float32 `transformers` loop: speed, and the change in scores.

    python -m benchmarks.encoders REAL_FOLDER GENERATED_FOLDER [NAME]

Each side is timed in a fresh process, imports included, with no cached features.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def plain_loop(files: list[Path], name: str) -> np.ndarray:
    import torch
    from PIL import Image
    from transformers import AutoModel

    model = AutoModel.from_pretrained(f"facebook/{name}").eval()
    mean, deviation = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    features = []
    for start in range(0, len(files), 16):
        batch = [
            Image.open(file).convert("RGB").resize((224, 224), Image.BICUBIC)
            for file in files[start : start + 16]
        ]
        pixels = torch.from_numpy((np.stack(batch).astype(np.float32) / 255 - mean) / deviation)
        with torch.inference_mode():
            features.append(model(pixels.permute(0, 3, 1, 2)).pooler_output)
    return torch.cat(features).numpy()


def images_in(folder: str) -> list[Path]:
    return sorted(path for path in Path(folder).rglob("*") if path.suffix in (".png", ".jpg"))


def encode(side: str, output: str, real: str, generated: str, name: str) -> None:
    files = images_in(real) + images_in(generated)
    if side == "plain":
        np.save(output, plain_loop(files, name))
    else:
        import fastgm as gm

        np.save(output, gm.extract_features(files, name))


def compare(real: str, generated: str, name: str = "dinov2-small") -> None:
    import fastgm as gm

    seconds, features, count = {}, {}, len(images_in(real))
    with tempfile.TemporaryDirectory() as folder:
        for side in ("plain", "fastgm"):
            output, start = f"{folder}/{side}.npy", time.perf_counter()
            command = [
                sys.executable,
                "-m",
                "benchmarks.encoders",
                "--side",
                side,
                output,
                real,
                generated,
                name,
            ]
            subprocess.run(command, check=True, env={**os.environ, "FASTGM_CACHE_DIR": folder})
            seconds[side], features[side] = time.perf_counter() - start, np.load(output)
            print(f"{side}: {len(features[side])} images in {seconds[side]:.1f} s", flush=True)
    print(f"{seconds['plain'] / seconds['fastgm']:.2f} times as fast")
    plain, ours = features.values()
    print(f"features differ by {np.linalg.norm(ours - plain) / np.linalg.norm(plain):.2%}")
    for metric in (gm.frechet_distance, gm.kid):
        exact, found = (metric(each[:count], each[count:]) for each in (plain, ours))
        print(f"{exact.name}: {exact.value:.6g} ± {exact.stderr or 0:.2g} plain, {found.value:.6g} fastgm")


if __name__ == "__main__":
    encode(*sys.argv[2:]) if sys.argv[1] == "--side" else compare(*sys.argv[1:])
