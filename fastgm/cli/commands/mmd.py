"""Squared maximum mean discrepancy, KID, CMMD or energy distance, with errors, a test and witness rows."""

import argparse
from typing import Any

import fastgm as gm
from fastgm.cli.options import SAMPLES_HELP, add_kernel_options, chosen_kernel, given
from fastgm.cli.output import estimate_rows, print_json, print_table

ESTIMATOR_OPTIONS = ("estimator", "rng", "shuffle", "block_size", "rtol", "atol", "time_budget")
# Each metric's function, and the options that it takes.
METRICS = {
    "mmd": ("mmd2", ESTIMATOR_OPTIONS),
    "energy": ("energy_distance", ESTIMATOR_OPTIONS),
    "kid": ("kid", ("subsets", "subset_size", "estimator", "rng")),
    "cmmd": ("cmmd", ("normalize", "estimator", "rng")),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    switch = argparse.BooleanOptionalAction
    parser.add_argument("x", metavar="X", help=f"the reference: {SAMPLES_HELP}")
    parser.add_argument("y", metavar="Y", help="the set to compare with it")
    parser.add_argument("--metric", choices=METRICS, default="mmd", help="default: mmd")
    parser.add_argument("--seed", dest="rng", type=int, metavar="N", help="default: 0; for KID subsets, 2020")
    parser.add_argument("--test", action="store_true", help="add the p-value of a permutation test")
    parser.add_argument("--resamples", dest="n_resamples", type=int, metavar="N", help="default: 999")
    parser.add_argument("--witness", type=int, metavar="N", help="list the N rows of each that differ most")
    group = parser.add_argument_group("estimator")
    group.add_argument("--estimator", help="unbiased (the default), auto, biased, linear, block or anytime")
    group.add_argument("--shuffle", action=switch, help="for linear and block; default: on")
    group.add_argument("--block-size", type=int, metavar="N", help="default: the square root of the rows")
    group.add_argument("--rtol", type=float, help="anytime: stop at this standard error over the value")
    group.add_argument("--atol", type=float, help="anytime: stop at this standard error")
    group.add_argument("--time-budget", type=float, metavar="SECONDS", help="anytime: stop after this time")
    add_kernel_options(parser)
    group = parser.add_argument_group("KID and CMMD")
    group.add_argument("--subsets", type=int, metavar="N", help="KID: average N subsets; default: all rows")
    group.add_argument("--subset-size", type=int, metavar="N", help="KID: rows in a subset; default: 1000")
    group.add_argument("--normalize", action=switch, help="CMMD: scale rows to length 1; default: on")


def run(arguments: argparse.Namespace) -> None:
    from fastgm.data import matching_rows

    function, accepted = METRICS[arguments.metric]
    kernel = chosen_kernel(arguments)
    _refuse_idle_options(arguments, accepted, kernel)
    x, y = matching_rows(x=arguments.x, y=arguments.y)
    options = given(arguments, *accepted) | ({"kernel": kernel} if kernel else {})
    result = getattr(gm, function)(x, y, **options)
    extras: dict[str, Any] = {}
    if arguments.test:
        options = given(arguments, "rng", "n_resamples", "block_size")
        # Whoever avoids the quadratic estimator cannot wait for the quadratic test either.
        if arguments.estimator in ("linear", "block", "anytime"):
            options["estimator"] = "block"
        elif arguments.estimator == "auto":
            options["estimator"] = "auto"
        test = gm.mmd_test(x, y, kernel=kernel if arguments.metric == "mmd" else result.kernel, **options)
        extras |= {"pvalue": test.pvalue, "test": test}
    if arguments.witness is not None:
        extras["witness"] = gm.mmd_witness_rows(x, y, kernel=result.kernel, count=arguments.witness)
    if arguments.json:
        return print_json(result.to_dict() | extras)
    _show(result, extras.get("test"), extras.get("witness"))


def _refuse_idle_options(arguments: argparse.Namespace, accepted: tuple[str, ...], kernel: Any) -> None:
    every = {name for _, names in METRICS.values() for name in names} - {"rng"}
    idle = [f"--{name.replace('_', '-')}" for name in given(arguments, *sorted(every - set(accepted)))]
    if kernel and arguments.metric != "mmd":
        idle.append("a choice of kernel")
    if arguments.metric == "cmmd" and (arguments.test or arguments.witness is not None):
        idle.append("--test" if arguments.test else "--witness")
    if idle:
        raise gm.InputError(f"{idle[0]} does not apply to --metric {arguments.metric}")
    if arguments.n_resamples is not None and not arguments.test:
        raise gm.InputError("--resamples needs --test")


def _show(result: Any, test: Any, witness: Any) -> None:
    rows = estimate_rows(result)
    if len(result.per_sigma) > 1:
        rows += [
            (f"MMD² at sigma {s:g}", value) for s, value in zip(result.sigma, result.per_sigma, strict=True)
        ]
    if hasattr(result, "subset_std"):
        rows.insert(1, ("spread of subsets", result.subset_std))
    if test:
        blocks = f" in {test.settings['blocks']} blocks" if "blocks" in test.settings else ""
        method = f"{test.name}, {len(test.null_distribution)} permutations{blocks}"
        rows += [("p-value", test.pvalue), ("test", method)]
    print_table(rows)
    if witness:
        for title, picked, values in (
            ("Y has too little near row of X", witness.missing, witness.at_x),
            ("Y has too much near row of Y", witness.excess, witness.at_y),
        ):
            print()
            print_table([(title, "witness"), *((row, values[row]) for row in picked)])
