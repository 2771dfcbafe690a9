"""The manifest of a version 1 reference, in today's form."""

import ast
import re
from typing import Any

WORK_KEY = re.compile(
    r"((?:baseline/\d+/\w+/)?(?:median|moments|own nearest|edge weights|kernel moments))(/.*|)"
)
DEFAULTS = {"estimator": "unbiased", "kernel": {"name": "Gaussian", "sigma": "median"}}


def from_version_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Its rows are raw, and its work is at version 1.

    The baseline's scores are left behind, since their errors had another meaning. They follow quickly
    from the baseline's own work, which is kept.
    """
    work = {}
    options: dict[str, Any] = {}
    for key, entry in manifest["memo"].items():
        if found := WORK_KEY.fullmatch(key):
            work[f"{found[1]}@1{found[2]}"] = entry
        if found := re.fullmatch(r"done/\w+/(.*)", key):
            options |= _options_in(found[1])
        if found := re.match(r"baseline/(\d+)/", key):
            options["seed"] = int(found[1])
    return manifest | {
        "work": work,
        "options": {name: value for name, value in options.items() if value != DEFAULTS.get(name)},
        "encoder": {"name": "raw"},
        "encoder_arrays": [],
        "is_encoded": False,
        "items_fingerprint": None,
    }


def _options_in(text: str) -> dict[str, Any]:
    """Version 1 recorded options only as the repr of a dict, such as {'kernel': Laplace(sigma=2.0)}."""
    try:
        options = _value(ast.parse(text, mode="eval").body)
    except SyntaxError, ValueError:
        return {}
    if "estimator" in options:
        own = {name: options.pop(name) for name in list(options) if name not in ("estimator", "kernel")}
        options |= {"mmd_options": own} if own else {}
    return options


def _value(node: Any) -> Any:
    if isinstance(node, ast.Dict):
        return {_value(key): _value(item) for key, item in zip(node.keys, node.values, strict=True)}
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        return {"name": node.func.id} | {str(each.arg): _value(each.value) for each in node.keywords}
    return ast.literal_eval(node)
