"""From image files to features: reading, hashing and decoding, and a DINOv2 with random weights."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

import fastgm as gm

SCALE = float(os.environ.get("FASTGM_BENCHMARK_SCALE", 1))


class _ImageFolder:
    images = 5000
    timeout, number, rounds, repeat = 300, 1, 1, (3, 3, 60.0)

    def setup(self):
        from PIL import Image

        if not hasattr(gm, "extract_features"):
            raise NotImplementedError
        self.folder = Path(tempfile.mkdtemp())
        (self.folder / "images").mkdir()
        rng = np.random.default_rng(0)
        for number in range(max(int(self.images * SCALE), 4)):
            pixels = rng.integers(256, size=(32, 32, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(self.folder / "images" / f"{number}.png")

    def teardown(self):
        if hasattr(self, "folder"):
            shutil.rmtree(self.folder)


class Decoding(_ImageFolder):
    def time_function(self):
        gm.extract_features(self.folder / "images", lambda batch: batch[:, 0, 0])


class Listing(_ImageFolder):
    def time_pixels(self):
        gm.extract_features(self.folder / "images", "raw")

    def time_list_of_paths(self):
        gm.extract_features(sorted((self.folder / "images").iterdir()), lambda batch: batch[:, 0, 0])


class Dinov2(_ImageFolder):
    images = 200

    def setup(self):
        try:
            from transformers import Dinov2Config, Dinov2Model
        except ImportError:
            raise NotImplementedError from None
        super().setup()
        config = Dinov2Config(hidden_size=384, num_attention_heads=6, num_hidden_layers=2)
        Dinov2Model(config).save_pretrained(self.folder / "model")
        os.environ["FASTGM_CACHE_DIR"] = str(self.folder / "cache")
        self._extract()

    def _extract(self):
        gm.extract_features(self.folder / "images", weights=self.folder / "model")

    def time_cached(self):
        self._extract()

    def time_uncached(self):
        os.environ["FASTGM_CACHE_DIR"] = "off"
        self._extract()
