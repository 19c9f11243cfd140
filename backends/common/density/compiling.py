"""A posterior under JAX: traced once, with its data as arguments."""

from collections.abc import Callable
from functools import cached_property
from operator import itemgetter
from typing import Any, cast

import jax
import numpy as np
from jax.extend.core import Literal, Var
from jax.stages import Lowered

from ppl.arrays import Array
from ppl.ir.parts import Floats
from ppl.limits import check_time

from ..runtime import ON_ONE_CORE, jax_settings, run_jax
from .coordinates import Centring
from .log_density import SHARED, LogDensity, Point
from .programs import load_or_compile

_POINTS_AT_ONCE = 128
_MAX_LIFTED = 200  # numbers; each is an argument of every call
_STRUCTURAL = (0.0, 0.5, 1.0, 2.0, np.inf)  # sizes of numbers by which XLA simplifies a formula

# The defaults take nearly twice as long to compile these small kernels, which run no faster.
_QUICK_COMPILE = {"xla_cpu_use_fusion_emitters": False, "xla_llvm_disable_expensive_passes": True}


class Traced:
    """A function with its constants lifted out into `data`. Call it under `jax_settings`."""

    def __init__(self, function: Callable[..., Array], *example: Any) -> None:
        trace = jax.make_jaxpr(function, return_shape=True)
        with np.errstate(all="ignore"):
            closed, shapes = run_jax("compiling", lambda: trace(*example))
        self._jaxpr, numbers = _lift_numbers(closed.jaxpr)
        self._result = jax.tree.structure(shapes)
        with jax_settings():
            self.data = jax.device_put([np.asarray(value) for value in (*closed.consts, *numbers)])

    def __call__(self, data: list[Array], *arguments: Any) -> Any:
        results = jax.core.eval_jaxpr(self._jaxpr, data, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self._result, results)


def _lift_numbers(jaxpr: Any) -> tuple[Any, list[Array]]:
    """Make constants of the real numbers written into a jaxpr, so that others share its program."""
    lifted: dict[Var, Array] = {}

    def lift(atom: Any) -> Any:
        if not isinstance(atom, Literal) or len(lifted) == _MAX_LIFTED:
            return atom
        value = np.asarray(atom.val, cast(Any, atom.aval).dtype)
        if value.dtype != float or np.isin(abs(value), _STRUCTURAL).all():
            return atom
        lifted[variable := Var(atom.aval)] = value
        return variable

    equations = [one.replace(invars=list(map(lift, one.invars))) for one in jaxpr.eqns]
    return jaxpr.replace(constvars=[*jaxpr.constvars, *lifted], eqns=equations), [*lifted.values()]


def compile_function(function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
    """A function compiled for arguments like these, that any thread can call for NumPy results."""
    return compile_lowered(lower(function, *example))


def lower(function: Callable[..., Any], *example: Any) -> Lowered:
    """The first half of `compile_function`, which holds the interpreter."""
    return run_jax("compiling", lambda: jax.jit(function, keep_unused=True).lower(*example))


def compile_lowered(lowered: Lowered, on_one_core: bool = False) -> Callable[..., Any]:
    """The second half, during which other threads can run."""
    options = _QUICK_COMPILE | (ON_ONE_CORE if on_one_core else {})
    check_time("compiling")
    program = run_jax("compiling", lambda: load_or_compile(lowered, options))

    def call(*arguments: Any) -> Any:
        with jax_settings():
            return jax.device_get(program(*arguments))

    return call


def in_batches(function: Callable[[Any], Any], arguments: Any, width: int) -> Any:
    """A function of arrays with a first axis of `width`, applied to longer ones in turn."""
    count, results = len(jax.tree.leaves(arguments)[0]), None
    for start in range(0, count, width):
        picks = np.arange(start, start + width) % count
        found = function(jax.tree.map(itemgetter(picks), arguments))
        if results is None:
            results = jax.tree.map(lambda v: np.empty((count, *v.shape[1:]), v.dtype), found)
        for whole, part in zip(*map(jax.tree.leaves, (results, found)), strict=True):
            whole[start : start + width] = part[: count - start]
    return results


class CompiledDensity:
    """The log density, and the values at many points."""

    def __init__(self, posterior: LogDensity) -> None:
        self.posterior = posterior
        self._example = np.zeros(posterior.size), posterior.uncentred()
        self.log_density = Traced(posterior.log_density, *self._example)

    def points(self, free: Floats, centring: Centring, with_scales: bool = True) -> Point:
        """The values at coordinates with any leading axes."""

        def unpack(batch: Floats) -> Point:
            point = self.unpacker(batch, centring)
            return point if with_scales else point._replace(location_scales={})

        found = in_batches(unpack, free.reshape(-1, free.shape[-1]), _POINTS_AT_ONCE)
        point: Point = jax.tree.map(lambda v: v.reshape(*free.shape[:-1], *v.shape[1:]), found)
        return point

    @cached_property
    def unpacker(self) -> Callable[[Floats, Centring], Point]:
        def moved(free: Array, centring: Centring) -> Point:
            point = self.posterior.unpack(free, centring)[0]
            for name in self.posterior.integrated_out:
                del point.values[SHARED, name]
            return point

        unpack = Traced(moved, *self._example)
        batch = np.zeros((_POINTS_AT_ONCE, self.posterior.size))
        call = compile_function(
            jax.vmap(unpack, (None, 0, None)), unpack.data, batch, self._example[1]
        )
        return lambda free, centring: call(unpack.data, free, centring)
