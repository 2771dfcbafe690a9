import importlib


def pytest_ignore_collect(collection_path):
    """The adapter's doctest needs an optional library."""
    if collection_path.name == "torchmetrics.py":
        try:
            importlib.import_module("torchmetrics")
        except ImportError:
            return True
    return None
