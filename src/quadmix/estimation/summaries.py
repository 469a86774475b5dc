"""The report of a fit, as text and as HTML."""

import html
from dataclasses import dataclass
from typing import Any

import numpy as np

from .quantities import Quantities
from .record import Record

_SECTIONS = {
    "coef": "Fixed effects",
    "zero_coef": "Zero probability (logit)",
    "loadings": "Association",
    "thresholds": "Thresholds",
    "dispersion": "Dispersion",
    "sd": "Random effects",
    "cor": "Random effects",
}


@dataclass(frozen=True)
class Summary:
    """Lines of text, then titled groups of table rows under one header."""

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


def summarise(
    record: Record,
    quantities: Quantities,
    columns: dict[str, Any],
    error: float,
    criteria: tuple[float, float] | None,
    level: float,
    method: str,
) -> Summary:
    findings, lines = record.findings, []
    if findings.problem:
        lines.append(f"NOT CONVERGED: {findings.problem}")
    for name, outcome in record.schema.outcomes.items():
        family = outcome.family
        heading = f"{family.name} ({family.link} link), {record.rows[name]:,} rows"
        heading += " with weights" * outcome.has_row_weights
        lines.append(f"{name}: {heading}" if name else f"Family: {heading}")
        lines += (("  " if name else "") + note for note in record.notes.get(name, ()))
    weights = f", with {record.weighting} weights" if record.weighting else ""
    inner = f" and {record.inner_clusters:,} inside them" if record.inner_clusters else ""
    lines.append(f"Clusters: {record.clusters:,}{inner}{weights}")
    rule = "automatic rule" if record.order is None else f"order {record.order}"
    lines.append(f"Log-likelihood: {findings.loglik:.4f}, quadrature error {error:.1g} ({rule})")
    if record.order is not None and error > 0.1:
        lines.append(
            "This order is too low for these data; the default rule gives the true maximum."
        )
    if criteria:
        lines.append(f"AIC: {criteria[0]:.2f}, BIC: {criteria[1]:.2f}")
    source = "sandwich" if record.standard_errors == "sandwich" else "observed information"
    lines.append(f"Standard errors: {source}; {100 * level:g}% {method.capitalize()} intervals")
    if record.aliased:
        lines.append(f"Dropped, as combinations of earlier columns: {', '.join(record.aliased)}")
    if findings.boundary:
        lines.append(f"On the boundary: {', '.join(findings.boundary)}")

    sections: dict[str, list[tuple[str, ...]]] = {}
    for k, each in enumerate(each for each in quantities.all if each.name not in record.aliased):
        title, name = _SECTIONS[each.role], each.name
        if each.outcome:
            title, name = f"{each.outcome}: {title.lower()}", name[len(each.outcome) + 1 :]
        estimate, se, z, p, lower, upper = (column[k] for column in columns.values())
        cells = [_number(se), f"{z:.2f}", "<1e-16" if p < 1e-16 else f"{p:.2g}"]
        if np.isnan(z):
            cells[1:] = "", ""
        cells += _number(lower), _number(upper)
        if each.name in record.held:
            cells = ["fixed", "", "", "", ""]
        elif each.name in findings.boundary:
            cells[0] = "boundary"
        sections.setdefault(title, []).append((name, _number(estimate), *cells))
    return Summary(tuple(lines), ("", *columns), sections)
