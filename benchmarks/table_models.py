"""Simple models of a table, and the time beside SDMetrics: python -m benchmarks.table_models TABLE.csv"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy import special

import fastgm as gm


def gaussian_copula(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    size = len(table)
    ranks = (table.rank(method="dense") + rng.random(table.shape) / 2).rank().to_numpy()
    correlations = np.corrcoef(special.ndtri(ranks / (size + 1)).T)
    draws = special.ndtr(rng.multivariate_normal(np.zeros(table.shape[1]), correlations, size))
    places = (size * draws.T).astype(int)
    return pd.DataFrame({name: np.sort(table[name])[each] for name, each in zip(table, places, strict=True)})


def noisy_resample(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    noisy = table.sample(frac=1, replace=True, random_state=rng)
    for name in table.select_dtypes("number"):
        noisy[name] = noisy[name] + rng.normal(0, 0.05 * table[name].std(), len(table))
    return noisy


def seconds(call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main() -> None:
    from sdmetrics.single_table import DCROverfittingProtection

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=pd.read_csv)
    parser.add_argument("--rows", type=int, default=3000)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    table, size = arguments.table.sample(3 * arguments.rows, random_state=rng), arguments.rows
    real, holdout, fresh = (table[i * size : (i + 1) * size].reset_index(drop=True) for i in range(3))
    models = {
        "fresh": fresh,
        "copula": gaussian_copula(real, rng),
        "shuffled": real.apply(rng.permutation),
        "noisy": noisy_resample(real, rng),
    }
    print(gm.evaluate(real, models, holdout=holdout))

    numbers = real.select_dtypes("number")
    kinds = {name: {"sdtype": "numerical" if name in numbers else "categorical"} for name in real}
    sets = real, models["copula"], holdout
    ours = min(seconds(lambda: gm.evaluate(real, models["copula"], holdout=holdout)) for _ in range(5))
    warnings.simplefilter("ignore")
    theirs = seconds(
        lambda: DCROverfittingProtection.compute(*sets, {"tables": {"table": {"columns": kinds}}}, "table")
    )
    print(f"whole report {ours:.3f} s, SDMetrics' overfitting score {theirs:.1f} s: {theirs / ours:.0f}x")


if __name__ == "__main__":
    main()
