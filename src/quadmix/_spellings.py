"""This module suggests what to write in place of a name from R or from another package."""

import re
from collections.abc import Iterable, Mapping

# Other names are written in lower case, without dots, hyphens, underscores or spaces.
_LINKS: dict[str, tuple[str, ...]] = {"logit": ("logistic",), "cloglog": ("complementaryloglog",)}
_FAMILY_CALL = re.compile(r"([^(]*)(?:\(\s*(?:link\s*=\s*)?['\"]?([a-z]*)['\"]?\s*\)|\(.*\))?\s*")

FUNCTIONS = {
    "as.factor": "factor(x)",
    "as.character": "factor(x)",
    "as.ordered": "ordered(x)",
    "relevel": "C(x, ref='level')",
    "as.numeric": "I(1 * x) for a boolean; convert text or categories in the data",
    "as.integer": "I(1 * x) for a boolean, or round(x)",
    "c": "a list in square brackets, such as [1, 2]",
    "pmax": "I(a + (x - a) * (x > a)) for the larger of x and a",
    "pmin": "I(a + (x - a) * (x < a)) for the smaller of x and a",
    "ifelse": "I((x > 0) * a + (x <= 0) * b) for a where x > 0, and b elsewhere",
    "interaction": "a:b",
    "qlogis": "log(p / (1 - p))",
    "logit": "log(p / (1 - p))",
    "plogis": "I(1 / (1 + exp(-x)))",
    "ln": "log(x)",
    "rcs": "ns(x, df=4)",
    "s": "ns(x, df=4), a spline without a penalty",
    "us": "us(1 + x | id), with a bar and a grouping",
    "diag": "diag(1 + x | id), with a bar and a grouping",
    "frailty": "(1 | id)",
}
ARGUMENTS = {
    "Boundary.knots": "lower_bound= and upper_bound=",
    "base": "log2(x), log10(x) or I(log(x) / log(3))",
    "ordered": "ordered(x)",
    "reference": "ref=",
}
SYMBOLS = {
    "::": "the function's name without its package",
    "%in%": "a:b for b within a, and I(x == 'a' | x == 'b') to match values",
    "$": "the column's name alone",
    "!": "I(flag == False) for the opposite of a boolean",
}


def family_advice(given: object, aliases: Mapping[str, tuple[str, ...]]) -> str:
    """Return the end of an error about an unknown family, such as "binomial(link=probit)"."""
    call = _FAMILY_CALL.fullmatch(given[:100]) if isinstance(given, str) else None
    if call is None or (name := _our_name(call[1], aliases, aliases)) is None:
        return ""
    return f"; write family={name!r}" + (f", link={call[2]!r}" if call[2] else "")


def link_advice(given: object, names: Iterable[str]) -> str:
    name = _our_name(given, names, _LINKS) if isinstance(given, str) else None
    return "" if name is None else f"; write link={name!r}"


def _our_name(
    given: str, names: Iterable[str], others: Mapping[str, tuple[str, ...]]
) -> str | None:
    key = re.sub(r"[-._\s]", "", given.lower())
    return next((n for n in names if key in (n.replace("_", ""), *others.get(n, ()))), None)
