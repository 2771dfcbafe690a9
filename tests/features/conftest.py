import numpy as np
import pytest
from PIL import Image

from fastgm.features import catalogue
from fastgm.features.networks import Network


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FASTGM_CACHE_DIR", str(folder))
    return folder / "features"


@pytest.fixture
def images(rng):
    return rng.integers(256, size=(10, 12, 16, 3), dtype=np.uint8)


@pytest.fixture
def folder(tmp_path, images):
    """The images as files, the first four in one class and the rest in another."""
    for number, image in enumerate(images):
        path = tmp_path / "images" / ("cat" if number < 4 else "dog") / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return tmp_path / "images"


@pytest.fixture
def encoded(monkeypatch):
    """Swaps the default networks for instant ones, and lists what they are asked to encode.

    An image becomes the red, green and blue of its top left pixel; a text, its length and first letter.
    """
    torch = pytest.importorskip("torch")
    seen = []

    def stand_in(kind, width, features):
        def prepare(items):
            seen.extend(items := list(items))
            return [torch.tensor(features(item), dtype=torch.float32) for item in items]

        return catalogue.Model(kind, lambda *_: Network(prepare, torch.stack), None, width, 1, "images")

    for name in ("dinov2-small", "inception"):
        monkeypatch.setitem(
            catalogue.MODELS, name, stand_in("images", 3, lambda image: image.getpixel((0, 0)))
        )
    monkeypatch.setitem(
        catalogue.MODELS, "minilm", stand_in("texts", 2, lambda text: (len(text), ord(text[:1] or "\0")))
    )
    monkeypatch.setitem(catalogue.EXTRAS, "images", ("torch",))
    return seen
