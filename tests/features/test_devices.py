"""Neither the device nor PyTorch's global switches may change features. Some tests need a GPU."""

from dataclasses import replace

import numpy as np
import pytest

import fastgm as gm
from fastgm.features import catalogue
from fastgm.features.networks import Network

torch = pytest.importorskip("torch")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


@pytest.fixture
def network(monkeypatch):
    """Makes a function of uint8 (image, y, x, RGB) on the device the default network."""
    monkeypatch.setenv("FASTGM_CACHE_DIR", "off")
    monkeypatch.setitem(catalogue.EXTRAS, "images", ("torch",))

    def use(function):
        def load(_, device, __):
            return Network(
                lambda images: list(map(np.array, images)),
                lambda images: function(torch.from_numpy(np.stack(images)).to(device)),
            )

        model = catalogue.Model("images", load, None, None, 1, "images")
        monkeypatch.setitem(catalogue.MODELS, "dinov2-small", model)

    return use


@pytest.mark.parametrize("device", DEVICES)
def test_a_training_scripts_switches_round_nothing(network, rng, device):
    images = rng.integers(256, size=(70, 32, 32, 3), dtype=np.uint8)
    kernel, matrix = (torch.tensor(rng.normal(size=shape)) for shape in [(64, 48, 3, 3), (64 * 36, 256)])

    def layers(pixels, dtype=torch.float32):
        planes = pixels.to(dtype).reshape(-1, 48, 8, 8) / 255
        planes = torch.nn.functional.conv2d(planes, kernel.to(planes))
        return planes.flatten(1) @ matrix.to(planes)

    network(layers)
    expected = layers(torch.from_numpy(images), torch.float64).numpy()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device, torch.bfloat16):
            found = gm.extract_features(images, device=device)
        assert torch.get_float32_matmul_precision() == "medium"
        assert torch.backends.cudnn.allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")
    assert np.linalg.norm(found - expected) < 1e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize("device", DEVICES)
def test_every_batch_of_images_has_one_shape(network, images, device):
    network(lambda pixels: pixels[:, 0, 0].float() * len(pixels))
    found, again = (gm.extract_features(each, device=device) for each in (images, images[[9]]))
    assert np.array_equal(again, found[[9]])


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Batches are scheduled as for a GPU, around a network that stays on the CPU."""
    monkeypatch.setenv("FASTGM_CACHE_DIR", "off")
    monkeypatch.setattr("fastgm.features.network_encoder.usable_device", torch.device)

    def use(name, most):
        model = catalogue.MODELS[name]
        prepare, forward, _ = model.load()

        def limited(inputs):
            if len(inputs) > most:
                raise torch.OutOfMemoryError
            return forward(inputs)

        limited_model = replace(model, load=lambda *_: Network(prepare, limited))
        monkeypatch.setitem(catalogue.MODELS, name, limited_model)

    return use


@pytest.mark.parametrize("most", [1000, 11, 1])
def test_batches_shrink_until_they_fit(encoded, pretend_gpu, rng, most):
    images = rng.integers(256, size=(150, 8, 8, 3), dtype=np.uint8)
    texts = ["a" * length for length in rng.permutation(150) + 1]
    pretend_gpu("dinov2-small", most)
    pretend_gpu("minilm", most)
    assert np.array_equal(gm.extract_features(images, device="cuda"), images[:, 0, 0])
    assert gm.extract_features(texts, device="cuda")[:, 0].tolist() == list(map(len, texts))


@needs_gpu
def test_an_image_that_does_not_fit_alone_is_named(network, images):
    network(lambda pixels: torch.empty(1 << 48, device="cuda"))
    with pytest.raises(gm.InputError, match="too little free memory to encode even row 0"):
        gm.extract_features(images, device="cuda")


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "", "meta"])
def test_a_wrong_device_is_named_before_any_file_is_read(encoded, folder, own_cache, device):
    (folder / "cat" / "0.png").write_bytes(b"damaged")
    with pytest.raises(gm.InputError, match=f"device '{device}' cannot be used .try cpu"):
        gm.extract_features(folder, device=device)
    assert not own_cache.exists()


@pytest.mark.parametrize("device", DEVICES)
def test_a_module_gets_tensors_and_runs_for_inference(rng, device):
    samples = rng.normal(size=(100, 6)).astype(np.float32)
    module = torch.nn.Sequential(torch.nn.BatchNorm1d(6, eps=1e-12), torch.nn.Dropout(), torch.nn.Tanh())
    module[2].eval()
    found = gm.extract_features(torch.from_numpy(samples).to(device), module.to(device))
    assert np.allclose(found, np.tanh(samples), atol=1e-6)
    assert [part.training for part in module] == [True, True, False]
    assert not module[0].running_mean.any()


def test_a_module_gets_floats_of_its_own_precision(rng):
    samples, module = rng.normal(size=(20, 6)), torch.nn.Linear(6, 3)
    expected = samples @ module.weight.detach().numpy().T + module.bias.detach().numpy()
    assert np.allclose(gm.extract_features(samples, module), expected, atol=1e-5)
