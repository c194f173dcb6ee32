"""The estimators of fastpg.h. One compiled form serves every choice of optional arrays."""

import functools
from typing import Any

from fastpg import layouts
from fastpg.kernels.sequences.sweeps import sweep
from fastpg.layouts import ACROSS, BAD_ARGUMENT, WIDEST_CHUNK, Extent, HostSeries, Series, Task
from fastpg.simd.inlining import inline, jit
from fastpg.simd.lanes import where
from fastpg.simd.native import is_given


def _runner(name: str, *constants: Any) -> Any:
    along, across = (jit(sweep(name, way, *constants, nullable=True)) for way in (1, ACROSS))

    @jit
    def run(host: HostSeries, series: Series) -> Any:
        alone, extent = (
            Task(0, 1, 0, 0, 0),
            Extent(1, host.steps, host.sequences, WIDEST_CHUNK, None),
        )
        return (
            along(alone, series, extent) if host.sequences == 1 else across(alone, series, extent)
        )

    return run


def _faults(*needed: str) -> Any:
    @inline
    def faults(host: Any) -> Any:
        fine = (host.steps >= 0) & (host.sequences >= 0)
        fine &= ~(is_given(host.next_values) & is_given(host.last_value))
        for name in (*needed, "out"):
            field = getattr(host, name)
            fine &= is_given(field) if hasattr(field, "itemsize") else field > 0
        gamma, lam = ((number >= 0) & (number <= 1) for number in (host.gamma, host.lam))
        return (
            where(fine, 0, BAD_ARGUMENT)
            | where(gamma, 0, layouts.BAD_GAMMA)
            | where(lam, 0, layouts.BAD_LAM)
        )

    return faults


def _series(host: Any, *inputs: str, **rest: Any) -> Series:
    return Series(mask=host.mask, **{name: getattr(host, name) for name in inputs} | rest)


_BOUNDARIES = ("terminated", "truncated", "next_values", "last_value", "gamma", "lam")


def _single_pass(name: str, inputs: tuple[str, ...], *constants: Any) -> Any:
    limits = ("rho_max", "c_max", "pg_rho_max") if name == "vtrace" else ()
    outputs = ("out", "advantages") if limits else ("out",)
    run, faults = _runner(name, *constants), _faults(*inputs, *limits, *outputs)

    @inline
    def series(host: Any) -> Series:
        if name == "trajectory_log_weights":
            return _series(host, *inputs, totals=host.out)
        options, out = (tuple(getattr(host, field) for field in each) for each in (limits, outputs))
        return _series(host, *inputs, *_BOUNDARIES, options=options, outputs=out)

    def estimate(host: HostSeries) -> Any:
        return faults(host) or run(host, series(host))

    return estimate


def _windows(subtract_values: bool) -> Any:
    count, tails, heads = (
        _runner("live_counts"),
        _runner("window_tails"),
        _runner("long_windows", subtract_values),
    )
    faults = _faults("rewards", "values", "scratch", "n")

    @inline
    def passes(host: Any) -> tuple[Series, ...]:
        n, room = where(host.n < host.steps, host.n, host.steps), host.scratch + host.sequences
        common = _series(
            host, "rewards", "values", *_BOUNDARIES, counts=host.scratch, options=(1.0 * n,)
        )
        return (
            _series(host, totals=host.scratch),
            common._replace(closed_up=room, last_value=None),
            common._replace(closed_up=room + n * host.sequences, outputs=(host.out,)),
        )

    def estimate(host: HostSeries) -> Any:
        first, second, third = passes(host)
        return faults(host) or count(host, first) or tails(host, second) or heads(host, third)

    return estimate


@functools.cache
def estimator(name: str) -> Any:
    if name in ("n_step_returns", "td_advantages"):
        return _windows(name == "td_advantages")
    if name in ("gae", "lambda_returns"):
        return _single_pass("gae", ("rewards", "values"), name == "lambda_returns")
    inputs = {
        "discounted_returns": ("rewards",),
        "vtrace": ("rewards", "values", "log_ratios"),
        "retrace": ("rewards", "values", "log_ratios", "q_values"),
    }
    return _single_pass(name, inputs.get(name, ("log_ratios",)))
