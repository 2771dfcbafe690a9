"""From whatever the user passes as samples to `Rows`."""

from typing import Any, TypeAlias

import numpy as np

from fastgm.data.matching import matched
from fastgm.data.readers.files import open_files
from fastgm.data.readers.objects import object_rows
from fastgm.data.readers.paths import is_paths
from fastgm.data.reference_files import is_reference_file, read_reference
from fastgm.data.rows import ArrayRows, Rows, check_samples
from fastgm.data.sample_sets import FingerprintedSet, SampleSet
from fastgm.errors import InputError

# An array-like, a path, a list of paths, or a reference.
Samples: TypeAlias = Any


def as_rows(samples: Samples, name: str) -> Rows:
    """`samples` as at least one row of at least one real number. `name` is the argument's."""
    rows: Rows
    if type(samples) is np.ndarray:
        check_samples(name, samples.shape, samples.dtype)
        rows = ArrayRows(name, samples)
    elif isinstance(samples, FingerprintedSet):
        rows = samples.checked()
    elif isinstance(samples, Rows):
        rows = samples
    elif is_reference_file(samples):
        saved = read_reference(samples).rows
        rows = SampleSet(saved.parent, saved.store)
    elif is_paths(samples):
        rows = open_files(samples, name)
    else:
        rows = object_rows(samples, name)
    if not rows.shape[0]:
        raise InputError(f"{rows.name} has no rows")
    return rows


def matching_rows(**named: Samples) -> list[Rows]:
    """Several arguments whose rows are to be compared, so must have one shape."""
    return matched([as_rows(samples, name) for name, samples in named.items()])
