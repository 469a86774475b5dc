"""This module simulates responses from a fit, for new rows and for the training rows."""

import numpy as np

from .._checks import Floats
from .batches import ClusterBatch
from .linear import KnownParameters
from .survival import event_times, set_landmarks
from .targets import ResponseDraws


def simulate_responses(
    batch: ClusterBatch, known: KnownParameters, draws: int, rng: np.random.Generator
) -> dict[str, Floats]:
    """Return the draws for each table of new rows, along a leading axis."""
    timed = [name for name, _ in batch.new if batch.spec.outcomes[name].family.has_event_times]
    for each in batch.new:
        events = set_landmarks(batch, each) if each.name in timed else None
        if events is not None and events.ever.any():
            raise ValueError(f"the event of row {events.ever.argmax()} is already in the history")
    (batch,) = batch.split(most_rows=2**62)
    u = batch.draw_effects(known, draws, rng)
    return {
        each.name: event_times(batch, each, known, u, rng)
        if each.name in timed
        else ResponseDraws(batch, each, rng).given(known, u)
        for each in batch.new
    }


def quantile_residuals(
    batch: ClusterBatch, known: KnownParameters, draws: int, rng: np.random.Generator
) -> Floats:
    """Return the rank of each new row's response among draws at one draw of the effects."""
    u = batch.draw_effects(known, 1, rng)
    response, y = ResponseDraws(batch, batch.new[0], rng), batch.new[0].data.y
    below, ties = np.zeros(len(y)), np.ones(len(y))
    for _ in range(draws):
        (drawn,) = response.given(known, u)
        below, ties = below + (drawn < y), ties + (drawn == y)
    return (below + ties * rng.random(len(y))) / (draws + 1)
