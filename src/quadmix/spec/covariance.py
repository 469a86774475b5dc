"""This module defines the parameter block for the covariance of the random effects."""

from collections.abc import Iterator, Mapping

import numpy as np

from .._checks import Floats
from ..quadrature.covariance import upper_cholesky
from .blocks import CORRELATION, POSITIVE, Parameter, ParameterBlock
from .model import ModelSpec


class Covariance(ParameterBlock):
    """This block holds the covariance A A' of the effects. Its parameters are SDs and correlations.

    Its entries are those of the upper triangular root A that the random terms leave free; if it is
    `square`, they include those below the diagonal. Its values are the matrix [mean | A], which
    gives the effects from 1 and a standard normal u.
    """

    is_tested = False

    def __init__(self, spec: ModelSpec, square: bool) -> None:
        self.effects, self.count = spec.effects, len(spec.effects)
        terms = (term.effects for term in spec.random_terms)
        self.pairs = sorted((i, j) for own in terms for i in own for j in own if square or i <= j)
        labels = [f"{self.effects[i]}, {self.effects[j]}" for i, j in self.pairs]
        super().__init__("", "cov", "Random effects", labels, "factor[{}]")
        # The SDs are reported first, and each correlation has its two effects.
        self.reported_pairs = sorted(self.pairs, key=lambda pair: pair[0] != pair[1])

    def place(self, first_entry: int, first_value: int) -> int:
        super().place(first_entry, first_value)
        width, end = 1 + self.count, first_value + self.count * (1 + self.count)
        self.value_slice = slice(first_value, end)
        self.value_rows = [range(first, first + width) for first in range(first_value, end, width)]
        self.values = [self.value_rows[i][1 + j] for i, j in self.pairs]
        return end - first_value

    def parameters(self) -> Iterator[Parameter]:
        for i, j in self.reported_pairs:
            k = self.pairs.index((i, j))
            label, entry = self.effects[i] if i == j else self.labels[k], self.entries[k]
            if i == j:
                yield Parameter(f"sd[{label}]", label, self, entry, POSITIVE, (i,))
            else:
                yield Parameter(f"cor[{label}]", label, self, entry, CORRELATION, (i, j))

    def matrix(self, values: Floats) -> Floats:
        """Return a view of [mean | A] among the values."""
        return values[self.value_slice].reshape(self.count, 1 + self.count)

    def column_entries(self, column: int) -> list[int]:
        """Return the entries of the flat vector that are in this column of A."""
        return [k for k, (_, j) in zip(self.entries, self.pairs, strict=True) if j == column]

    def root(self, vector: Floats) -> Floats:
        """Return the matrix A of a flat vector."""
        root = np.zeros((self.count, self.count))
        for pair, entry in zip(self.pairs, vector[self.entry_slice], strict=True):
            root[pair] = entry
        return root

    def with_root(self, vector: Floats, root: Floats) -> Floats:
        """Return a flat vector with this matrix A, and with the other entries of `vector`."""
        return np.append(vector[: self.entries.start], [root[pair] for pair in self.pairs])

    def may_correlate(self) -> Floats:
        """Return a matrix that is 1 for each pair of effects in one random term."""
        upper = self.root(np.ones(self.entries.stop))
        return np.maximum(upper, upper.T)

    def _directions(self, vector: Floats) -> tuple[Floats, Floats]:
        root = self.root(vector)
        sds = np.sqrt((root**2).sum(axis=1))
        return sds, root / np.where(sds > 0, sds, np.nan)[:, None]

    def estimates(self, vector: Floats) -> list[float]:
        """Return the SDs and correlations. One with an effect that does not vary is NaN."""
        sds, units = self._directions(vector)
        pairs = self.reported_pairs
        return [sds[i] if i == j else np.clip(units[i] @ units[j], -1, 1) for i, j in pairs]

    def estimates_jacobian(self, vector: Floats) -> Floats:
        """Return the derivatives of the SDs and correlations in the block's own entries."""
        sds, units = self._directions(vector)
        by_root = np.zeros((len(self.pairs), *units.shape))
        for own, (i, j) in zip(by_root, self.reported_pairs, strict=True):
            if i == j:
                own[i] = units[i]
            else:
                correlation = units[i] @ units[j]
                own[i] = (units[j] - correlation * units[i]) / sds[i]
                own[j] = (units[i] - correlation * units[j]) / sds[j]
        return by_root[:, *np.array(self.pairs, dtype=np.intp).reshape(-1, 2).T]

    def assigned(self, vector: Floats, wanted: Mapping[int, float], spare_sds: Floats) -> Floats:
        """Return a flat vector in which some SDs and correlations, counted from 0, are as wanted.

        An effect that is to be correlated but does not vary gets its entry of `spare_sds`.
        """
        sds, units = self._directions(vector)
        current = np.nan_to_num(units @ units.T) * (1 - np.eye(self.count))
        fixed, chosen = np.eye(self.count), np.eye(self.count, dtype=bool)
        for k, value in sorted(wanted.items(), reverse=True):  # The SDs that are given come last.
            i, j = self.reported_pairs[k]
            if i == j:
                sds[i] = value
            else:
                fixed[i, j] = fixed[j, i] = value
                chosen[i, j] = chosen[j, i] = True
                sds[[i, j]] = np.where(sds > 0, sds, spare_sds)[[i, j]]
        # The other correlations give way: first towards 0, then to what the given ones imply.
        candidates = [np.where(chosen, fixed, share * current) for share in (1, 0.9, 0.5, 0)]
        candidates.append(np.where(chosen, fixed, fixed @ fixed * self.may_correlate()))
        for correlations in candidates:
            if np.linalg.eigvalsh(correlations)[0] > -1e-14:
                return self.with_root(vector, upper_cholesky(correlations * np.outer(sds, sds)))
        raise ValueError("no covariance matrix has the correlations that are given; weaken them")
