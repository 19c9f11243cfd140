"""One compiled sweep of coordinate ascent on the ELBO (Saul and Jordan 1996).

Given the other blocks, the best member for one block is its forest with each factor's log
replaced by its expectation, and a pass of messages up and down solves that exactly.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from .forests import READS_AT_ONCE, Cells
from .messages import Rule, normalised, there_and_back, window, without
from .wiring import Windows, Wiring


@partial(jax.jit, static_argnames="windows")
def sweep(
    cells: Cells,
    wiring: Wiring,
    windows: Windows | None,
    blocks: int,
    unary: Array,
    least: float,
    fitted: Array,
) -> tuple[Array, Array]:
    """The new member, and whether every block found a state. No table's log counts below `least`.

    `windows` is None for a family with no pieces.
    """

    def update(block: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        fitted, alive = state
        first_use, last_use, first_step, last_step = jnp.asarray(cells.ranges)[block]
        logs = _expected_logs(cells, first_use, last_use, least, fitted).at[: len(unary)].add(unary)
        if windows is not None:
            logs = _solved(wiring, windows, (first_step, last_step), logs, len(unary))
        group, own = jnp.asarray(cells.group), cells.block == block
        logs = normalised(logs, group)
        has_state = jnp.zeros(len(logs), bool).at[group].max(logs > -jnp.inf)[group]
        return jnp.where(own, logs, fitted), alive & jnp.all(has_state | ~own)

    new, alive = lax.fori_loop(0, blocks, update, (fitted, jnp.asarray(True)))
    return new, alive


def _expected_logs(cells: Cells, first: Array, last: Array, least: float, fitted: Array) -> Array:
    """For each cell of a block, the mean log of its factors. A zero counts however unlikely."""
    arity = cells.read.shape[1]

    def add(turn: Array, sums: Array) -> Array:
        start = first + turn * READS_AT_ONCE
        entry, column = jnp.divmod(window(jnp.asarray(cells.uses), start, READS_AT_ONCE), arity)
        read, own = jnp.asarray(cells.read)[entry], column[:, None] == jnp.arange(arity)
        others = jnp.where(own | (read < 0), 0.0, fitted[read]).sum(axis=1)
        logs = jnp.maximum(jnp.asarray(cells.logs)[entry], least)
        terms = jnp.where(logs > -jnp.inf, logs * jnp.exp(others), logs)
        counts = (others > -jnp.inf) & (start + jnp.arange(READS_AT_ONCE) < last)
        return sums.at[jnp.where(own, read, 0).sum(axis=1)].add(jnp.where(counts, terms, 0.0))

    turns = (last - first + READS_AT_ONCE - 1) // READS_AT_ONCE
    sums: Array = lax.fori_loop(0, turns, add, jnp.zeros_like(fitted))
    return sums


def _solved(
    wiring: Wiring, windows: Windows, steps: tuple[Array, Array], logs: Array, levels: int
) -> Array:
    """From log weights on the cells of a forest to its log marginals, not normalised."""
    table, silence = logs[levels:], jnp.zeros(len(wiring.level))
    state = (logs[:levels], silence)
    beliefs, messages = there_and_back(wiring, windows, table, Rule(), steps, state)
    heard = without(beliefs[wiring.level], messages)
    inputs = jnp.where(wiring.slots >= 0, heard[wiring.slots], 0.0)
    return jnp.concatenate([beliefs, table + inputs.sum(axis=1)])
