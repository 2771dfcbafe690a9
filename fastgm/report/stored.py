"""Reading reports of every format version, from JSON files and run logs."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastgm.data.reading import reading
from fastgm.errors import InputError
from fastgm.report.pairing import basis_of
from fastgm.report.part import loaded_scores
from fastgm.scores.registry import owners

FORMAT, FORMAT_VERSION = "fastgm report", 2
LARGEST_FILE_BYTES = 2**30


def read_json(path: Any) -> Any:
    with reading(f"{path} as a JSON report"):
        return json.loads(_bytes_of(path))


def read_log(path: Any) -> tuple[list[Any], list[int]]:
    """The runs of a log, and the numbers of the lines that a killed job left unfinished."""
    runs, unfinished = [], []
    with reading(f"{path} as a run log"):
        for number, line in enumerate(_bytes_of(path).splitlines(), 1):
            try:
                runs += [json.loads(line)] if line.strip() else []
            except ValueError as error:
                if not line.startswith(b'{"'):
                    raise InputError(f"line {number} of {path} is not a logged run: {error}") from None
                unfinished.append(number)
    return runs, unfinished


def _bytes_of(path: Any) -> bytes:
    file = Path(path).expanduser()
    if file.stat().st_size > LARGEST_FILE_BYTES:
        raise InputError(f"{path} is above the limit of {LARGEST_FILE_BYTES:,} bytes for reports")
    return file.read_bytes()


def current_form(content: Any, name: str) -> Mapping[str, Any]:
    """A report's JSON in today's format version."""
    if not isinstance(content, Mapping) or content.get("format") != FORMAT:
        raise InputError(f"{name} is not a report from fastgm evaluate")
    version = content.get("format_version")
    if version not in (1, FORMAT_VERSION):
        raise InputError(
            f"{name} has format version {version!r}, but this fastgm reads up to {FORMAT_VERSION}"
        )
    return _from_version_1(content) if version == 1 else content


def _from_version_1(content: Mapping[str, Any]) -> dict[str, Any]:
    """It scored raw values with the built-in metrics, and had no findings and no influences."""
    owner = owners()

    def model_of(model: Mapping[str, Any]) -> dict[str, Any]:
        scores = loaded_scores(model["scores"])
        bases = {name: basis_of(owner[name], name, score).to_dict() for name, score in scores.items()}
        return {**model, "findings": None, "against_holdout": None, "bases": bases}

    return {
        **content,
        "recipe": {"name": "raw"},
        "definitions": {name: owner[name].scores[name].to_dict() for name in content["metrics"]},
        "models": [model_of(model) for model in content["models"]],
    }
