"""This module writes the report of a fit, as text and as HTML."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .result import FitResult


@dataclass(frozen=True)
class Summary:
    """A Summary has lines of text, and then titled groups of table rows under one header."""

    lines: tuple[str, ...]
    header: tuple[str, ...]
    sections: dict[str, list[tuple[str, ...]]]

    def __repr__(self) -> str:
        rows = [self.header, *(row for section in self.sections.values() for row in section)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        widths[0] = max(widths[0] + 2, *map(len, self.sections))

        def line(first: str, cells: tuple[str, ...]) -> str:
            padded = (cell.rjust(width) for cell, width in zip(cells[1:], widths[1:], strict=True))
            return "  ".join([first.ljust(widths[0]), *padded]).rstrip()

        text = [*self.lines, "", line("", self.header)]
        for title, section in self.sections.items():
            text += [title, *(line("  " + row[0], row) for row in section)]
        return "\n".join(text)

    def _repr_html_(self) -> str:
        def row(cells: tuple[str, ...], tag: str) -> str:
            sides = ["left"] + ["right"] * (len(cells) - 1)
            parts = (
                f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
            return f"<tr>{''.join(parts)}</tr>"

        body = [row(self.header, "th")]
        for title, section in self.sections.items():
            body.append(row((title, *[""] * (len(self.header) - 1)), "th"))
            body += (row(cells, "td") for cells in section)
        lines = "<br>".join(map(html.escape, self.lines))
        return f"<div><p>{lines}</p><table>{''.join(body)}</table></div>"


def _number(value: float, digits: int = 4) -> str:
    if np.isnan(value):
        return ""
    if value == 0 or not 1e-3 <= abs(value) < 1e6:
        return f"{value:.{digits - 1}g}"
    return f"{value:.{digits if abs(value) < 100 else 2}f}"


def _clusters_line(result: FitResult, groupings: Sequence[str]) -> str:
    independent, *others = result.clusters
    if not result.space.spec.effects:
        return "Random effects: none"
    if not result.space.spec.is_crossed:
        return f"Clusters: {independent:,}" + "".join(f" and {k:,} inside them" for k in others)
    levels = ", ".join(
        f"{count:,} of {name}" for name, count in zip(groupings, others, strict=False)
    )
    return f"Levels: {levels}" + f", in {independent:,} independent clusters" * (independent > 1)


def _method(result: FitResult) -> str:
    if result.order is not None:
        return f"order {result.order}"
    if not result.sampled:
        return "automatic rule"
    return "importance sampling" if result.space.spec.is_crossed else "scrambled Sobol points"


def summarise(
    result: FitResult,
    groupings: Sequence[str],
    notes: Mapping[str, Sequence[str]],
    columns: dict[str, Any],
    error: float,
    criteria: tuple[float, float] | None,
    level: float,
    method: str,
) -> Summary:
    lines = []
    if result.failure:
        lines.append(f"NOT CONVERGED: {result.failure}")
    for (name, outcome), rows in zip(result.space.spec.outcomes.items(), result.rows, strict=True):
        family = outcome.family
        heading = f"{family.name} ({family.link} link), {rows:,} rows"
        heading += " with weights" * outcome.has_row_weights
        lines.append(f"{name}: {heading}" if name else f"Family: {heading}")
        lines += (("  " if name else "") + note for note in notes.get(name, ()))
    weights = f", with {result.weighting} weights" if result.weighting else ""
    lines.append(_clusters_line(result, groupings) + weights)
    heading = "Restricted log-likelihood" if result.reml else "Log-likelihood"
    lines.append(
        f"{heading}: {result.loglik:.4f}, quadrature error {error:.1g} ({_method(result)})"
    )
    if result.order is not None and error > 0.1:
        lines.append(
            "This order is too low for these data; the default rule gives the true maximum."
        )
    if criteria:
        lines.append(f"AIC: {criteria[0]:.2f}, BIC: {criteria[1]:.2f}")
    source = "sandwich" if result.standard_errors == "sandwich" else "observed information"
    lines.append(f"Standard errors: {source}; {100 * level:g}% {method.capitalize()} intervals")
    if result.df:
        lines.append("Fixed effects have t tests, with Satterthwaite's degrees of freedom")
    if result.aliased:
        lines.append(f"Dropped, as combinations of earlier columns: {', '.join(result.aliased)}")
    if result.boundary:
        lines.append(f"On the boundary: {', '.join(result.boundary)}")

    sections: dict[str, list[tuple[str, ...]]] = {}
    header = ["", "estimate", "se", *(("df", "t") if result.df else "z"), "p", "lower", "upper"]
    for k, each in enumerate(result.space.all[index] for index in result.reported.values()):
        title, name = each.block.heading, each.name
        if owner := each.block.outcome:
            title, name = f"{owner}: {title.lower()}", name[len(owner) + 1 :]
        estimate, se, z, p, lower, upper = (own[k] for own in [*columns.values()][:6])
        cells = [_number(se), f"{z:.2f}", "<1e-16" if p < 1e-16 else f"{p:.2g}"]
        if np.isnan(z):
            cells[1:] = "", ""
        cells += _number(lower), _number(upper)
        if each.name in result.held:
            cells = ["fixed", "", "", "", ""]
        elif each.name in result.boundary:
            cells[0] = "boundary"
        if result.df:
            cells.insert(1, f"{result.df[each.name]:.1f}" if each.name in result.df else "")
        sections.setdefault(title, []).append((name, _number(estimate), *cells))
    return Summary(tuple(lines), tuple(header), sections)
