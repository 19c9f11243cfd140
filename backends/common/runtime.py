"""The one way into JAX."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar, cast

from ppl.errors import InferenceError
from ppl.forks import can_use_jax
from ppl.limits import run_watched, time_limit_is_set

T = TypeVar("T")
ON_ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}  # options for the compiler
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # bits, where the processor has them

warm_calls: set[Hashable] = set()  # which are too short to pay for a thread


@contextmanager
def jax_settings() -> Iterator[None]:
    """Encloses all tracing and running, whatever the user's program has set. It is per thread."""
    if not can_use_jax():
        raise InferenceError(
            "This needs JAX, which cannot run in a process that was forked after JAX had started.",
            hint='Start workers by spawn, as with multiprocessing.get_context("spawn").',
        )
    import jax

    with ExitStack() as stack:
        for setting, value in _settings():
            if setting.value != value:  # entering all would double the time of a warm query
                stack.enter_context(setting(value))
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            stack.enter_context(jax.disable_jit(False))
        yield


def run_jax(stage: str, work: Callable[[], T]) -> T:
    """Do work that grows with the model and cannot watch the clock, as compiling does."""

    def run() -> T:
        with jax_settings():
            return work()

    return run_watched(stage, run)


def jitted(
    function: Callable[..., T], static: Sequence[int] = (), **options: Any
) -> Callable[..., T]:
    """`jax.jit`, whose compiling a time limit can give up. Call the result under `jax_settings`.

    `static` holds the positions of static arguments. JAX is not imported until the first call.
    """

    @cache
    def compiled() -> Callable[..., T]:
        import jax

        return jax.jit(function, static_argnums=static, **options)

    def call(*arguments: Any) -> T:
        # `jax.no_tracing` could tell a warm call too, but one refusal slows all later calls.
        if not time_limit_is_set() or (key := (call, *_signature(arguments, static))) in warm_calls:
            return compiled()(*arguments)
        found = run_jax("compiling", lambda: compiled()(*arguments))
        warm_calls.add(key)
        return found

    return call


def as_one_function(work: Callable[..., T]) -> Callable[..., T]:
    """Asks XLA to make one function of traced work, whose operations each cost less than a call.

    It is for a CPU, in a program that is compiled `ON_ONE_CORE`, and XLA may refuse the program.
    What the work itself jits is kept whole, with its arguments and results in memory.
    """

    def call(*arguments: Any) -> T:
        import jax
        from jax.experimental.xla_metadata import set_xla_metadata

        with set_xla_metadata(xla_cpu_small_call="true", inlineable="false"):  # type: ignore[no-untyped-call]
            return cast(T, jax.jit(work)(*arguments))

    return call


def _signature(arguments: Sequence[Any], static: Sequence[int]) -> Iterator[Hashable]:
    """What decides whether a call needs compiling."""
    import jax

    yield from (arguments[at] for at in static)
    leaves, tree = jax.tree.flatten([one for at, one in enumerate(arguments) if at not in static])
    yield tree
    yield from ((leaf.shape, leaf.dtype) for leaf in leaves if hasattr(leaf, "dtype"))
    yield tuple(map(type, leaves))


@cache
def _settings() -> list[tuple[Any, object]]:
    import jax

    return [
        (jax.enable_x64, True),
        (jax.default_matmul_precision, "highest"),
        (jax.numpy_rank_promotion, "allow"),
        (jax.numpy_dtype_promotion, "standard"),
        (jax.debug_nans, False),  # NaN marks what is undefined, and -inf what is impossible
        (jax.debug_infs, False),
        (jax.debug_key_reuse, False),
        (jax.check_tracer_leaks, False),
        (jax.no_tracing, False),
        (jax.threefry_partitionable, True),  # which changes the draws of a seed
        (jax.transfer_guard_host_to_device, "allow"),
        (jax.transfer_guard_device_to_device, "allow"),
        (jax.transfer_guard_device_to_host, "allow"),
    ]
