"""Message passing in logs, as one compiled loop over a wiring.

A variable's belief is the sum of its messages, so taking one message out of it gives what that
factor should hear. A level of belief 0 stays at 0, whatever it is told later.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .wiring import Windows, Wiring


class Rule(NamedTuple):
    """How a message is updated."""

    damping: float | Array = 0.0  # the share of the old message that is kept
    floor: float | Array = -jnp.inf  # loops can drive a finite log to overflow, a false zero
    maximise: bool | Array = False


def window(values: Array, start: Array, length: int) -> Array:
    return lax.dynamic_slice_in_dim(values, start, length)


def without(belief: Array, message: Array) -> Array:
    return jnp.where(belief > -jnp.inf, belief - message, -jnp.inf)


def finite(logs: Array) -> Array:
    return jnp.where(logs > -jnp.inf, logs, 0.0)


def normalised(logs: Array, group: Array) -> Array:
    """Make the weights of each group sum to 1, unless they are all 0."""
    logs -= finite(jnp.full_like(logs, -jnp.inf).at[group].max(logs))[group]
    return logs - finite(jnp.log(jnp.zeros_like(logs).at[group].add(jnp.exp(logs))))[group]


def there_and_back(
    wiring: Wiring,
    windows: Windows,
    table: Array,
    rule: Rule,
    steps: tuple[Array | int, Array],
    state: tuple[Array, Array],
) -> tuple[Array, Array]:
    """Run a range of steps toward the roots and out again. `state` is beliefs and messages."""
    first, count = steps[0], steps[1] - steps[0]

    def step(turn: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        at = first + jnp.where(turn < count, count - 1 - turn, turn - count)
        return _update(wiring, windows, table, rule, jnp.asarray(wiring.steps)[at], *state)

    beliefs, messages = lax.fori_loop(0, 2 * count, step, state)
    return beliefs, messages


def _update(
    wiring: Wiring,
    windows: Windows,
    table: Array,
    rule: Rule,
    step: Array,
    beliefs: Array,
    messages: Array,
) -> tuple[Array, Array]:
    """Recompute every message that leaves the factors of one step."""
    first_entry, last_entry, first_slot, last_slot = step
    width = windows.slots
    live = jnp.arange(width) < last_slot - first_slot
    level = window(jnp.asarray(wiring.level), first_slot, width)
    old = window(messages, first_slot, width)
    heard = without(beliefs[level], old)

    def add_entries(block: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        start = first_entry + block * windows.entries
        slots = window(jnp.asarray(wiring.slots), start, windows.entries)
        used = (slots >= 0) & (start + jnp.arange(windows.entries) < last_entry)[:, None]
        slots = jnp.where(used, slots - first_slot, width)
        inputs = heard.at[slots].get(mode="fill", fill_value=0.0)
        logs = (window(table, start, windows.entries) + inputs.sum(axis=1))[:, None]
        top = sums[0].at[slots].max(jnp.broadcast_to(logs, slots.shape), mode="drop")
        shift = finite(top)
        terms = jnp.exp(logs - shift.at[slots].get(mode="clip"))
        return top, (sums[1] * jnp.exp(sums[0] - shift)).at[slots].add(terms, mode="drop")

    blocks = (last_entry - first_entry + windows.entries - 1) // windows.entries
    top, total = lax.fori_loop(
        0, blocks, add_entries, (jnp.full(width, -jnp.inf), jnp.zeros(width))
    )
    new = without(jnp.where(rule.maximise, top, top + jnp.log(total)), heard)
    group = jnp.where(
        live, window(jnp.asarray(wiring.message), first_slot, width) - first_slot, width
    )
    peak = jnp.full(width, -jnp.inf).at[group].max(new, mode="drop")
    scaled = jnp.maximum(new - peak.at[group].get(mode="clip"), rule.floor)
    new = jnp.where(new > -jnp.inf, scaled + rule.damping * (old - scaled), -jnp.inf)
    new = jnp.where(live, new, old)
    change = jnp.where(live, without(new, old), 0.0)
    # The barrier keeps XLA from rereading, and so copying, the arrays that are updated in place.
    new, change = lax.optimization_barrier((new, change))  # type: ignore[no-untyped-call]
    return beliefs.at[level].add(change), lax.dynamic_update_slice(messages, new, (first_slot,))


@partial(jax.jit, static_argnames="windows")
def sweep(
    wiring: Wiring,
    windows: Windows,
    table: Array,
    rule: Rule,
    steps: Array,
    unary: Array,
    messages: Array,
) -> tuple[Array, Array]:
    """New beliefs, not normalised, and messages. Beliefs are summed afresh so as not to drift."""
    beliefs = unary.at[wiring.level].add(messages)
    return there_and_back(wiring, windows, table, rule, (0, steps), (beliefs, messages))
