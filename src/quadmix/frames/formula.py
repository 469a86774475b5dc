"""This module splits a formula into its response, fixed terms, offsets and random terms.

Each variable (a column or a function call) is first replaced by a stand-in such as ``v3``. What
remains is called the skeleton. formulaic expands the operators of the skeleton, and so never sees,
let alone evaluates, anything that the user wrote.
"""

import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Operator

from .._spellings import SYMBOLS
from .expressions import BASES, MAX_DEPTH, NUMBER, PAIRS, QUOTED, Expression, parse_expression

MAX_FORMULA_LENGTH = 10_000
MAX_TERMS = 500
MAX_INTERACTION_ORDER = 6
# One operator may form this many products before the duplicates are removed.
_MAX_PRODUCTS = 20_000

Term = tuple[Expression, ...]
"""A term is a product of variables. The empty product is the intercept."""

_Variables = dict[str, Expression]  # The keys are the stand-ins.

_ATOM = re.compile(r"[\w.]+(?P<call>\s*\()?")
_LEADING_REMOVAL = re.compile(r"\(\s*(?=(?:0|-\s*1)(?![\w.]))")
_RANDOM_TERM = re.compile(r"\((?P<effects>[^|]+)(?P<bar>\|\|?)(?P<grouping>[^|]+)\)")
_STRUCTURE = re.compile(r"(?<![\w.])(?P<name>us|diag)\s*\(")
# With a covariate before the bar it is unclear whether that is meant as a fixed effect or a slope.
_BARE_TERM = re.compile(r"~\s*(1\s*\|[^|+~-]*)$")
_MISPLACED_OPERATOR = (
    "The formula has a missing or misplaced operator or number. Terms are joined by "
    "+ - * : / and ^, and the only numbers are 0, 1 and powers. Put arithmetic inside I(), "
    "and backquotes around a column name that holds spaces."
)


@dataclass(frozen=True)
class ParsedRandomTerm:
    """A ParsedRandomTerm has effects that vary by the combined values of the `grouping` columns."""

    effects: tuple[Term, ...]
    grouping: tuple[str, ...]
    correlated: bool


@dataclass(frozen=True)
class Formula:
    """A Formula holds the parts of a parsed formula.

    ``(1 | a/b)`` has become two random terms, grouped by ``a`` and by ``a:b``.
    """

    response: Expression
    fixed: tuple[Term, ...]
    offsets: tuple[Expression, ...]
    random: tuple[ParsedRandomTerm, ...]


@functools.lru_cache(maxsize=256)
def parse_formula(text: str) -> Formula:
    """Parse ``response ~ terms``."""
    left, right, variables = _skeleton(text)
    if left not in variables or variables[left].root.operation in ("offset", *BASES):
        raise ValueError(
            f"The formula {text!r} needs one response before the ~: a column, cbind(successes, "
            "failures), or an expression such as log(y) or I(y / 100)."
        )
    fixed, offsets, random = _split_terms(right, variables)
    _refuse_repeated_effects(random)
    return Formula(variables[left], fixed, offsets, random)


def has_random_term(text: str) -> bool:
    if not isinstance(text, str):
        raise TypeError(f"formula must be a string, not {type(text).__name__}.")
    return "|" in _skeleton(text)[1]


@functools.lru_cache(maxsize=256)
def parse_predictor_formula(text: str, argument: str) -> tuple[Term, ...]:
    """Parse ``~ terms``, which has fixed terms only. Errors call it by the name `argument`."""
    left, right, variables = _skeleton(text, f" or, for {argument}, '~ x'")
    fixed, offsets, random = _split_terms(right, variables)
    if left or offsets or random or not fixed:
        raise ValueError(
            f"{argument} takes one or more fixed terms, with no response, offset or random "
            f"term. Write it like '~ 1' or '~ x', not {text!r}."
        )
    return fixed


def _skeleton(text: str, other_example: str = "") -> tuple[str, str, _Variables]:
    """Return both sides with stand-ins for their variables, and what each stand-in means."""
    if len(text) > MAX_FORMULA_LENGTH:
        raise ValueError(
            f"The formula has {len(text):,} characters, and the limit is {MAX_FORMULA_LENGTH:,}. "
            "Use fewer terms or shorter column names."
        )
    # Quoted text may hold any symbol, so the structure is read from a copy with it blanked out.
    blanked = re.sub(QUOTED, lambda quoted: "_" * len(quoted[0]), text)
    depths = _depths(blanked)
    if min(depths, default=0) < 0 or any(depths[-1:]) or re.search("[`'\"]", blanked):
        raise ValueError(f"The formula {text!r} has an unmatched parenthesis or quote.")

    if max(depths, default=0) > MAX_DEPTH:
        raise ValueError(f"The formula's parentheses are over {MAX_DEPTH} deep. Remove some.")
    for foreign, spelling in SYMBOLS.items():
        if foreign in blanked.replace("!=", ""):
            raise ValueError(
                f"The formula {text!r} cannot have {foreign!r}. Write {spelling}; or, if it is "
                "part of a column's name, put backquotes around that."
            )

    text, blanked, depths = _with_plain_random_terms(text, blanked)
    stand_ins: dict[Expression, str] = {}
    skeleton, end = "", 0
    while atom := _ATOM.search(blanked, end):
        skeleton += blanked[end : atom.start()]
        end = atom.end()
        if atom["call"]:
            end = depths.index(depths[end - 1] - 1, end) + 1
        source = text[atom.start() : end]
        if source == ".":
            raise ValueError("A formula cannot use . for all other columns. List them by name.")
        if not re.fullmatch(NUMBER, source):
            source = stand_ins.setdefault(parse_expression(source), f"v{len(stand_ins)}")
        skeleton += source
    skeleton += blanked[end:]

    if symbol := re.search(r"[^\w\s.~+\-*/:^()|]", skeleton):
        raise ValueError(
            f"The formula {text!r} cannot have {symbol[0]!r} between its terms. Put arithmetic "
            "inside I(), and backquotes around a column name that holds symbols."
        )
    if skeleton.count("~") != 1:
        examples = f"'y ~ x + (1 | id)'{other_example}"
        raise ValueError(f"The formula {text!r} needs exactly one ~, as in {examples}.")
    left, right = skeleton.split("~")
    return left.strip(), right.strip(), {name: found for found, name in stand_ins.items()}


def _with_plain_random_terms(text: str, blanked: str) -> tuple[str, str, list[int]]:
    """Write us(...) and diag(...) with one bar or two, and enclose a right side such as 1 | g.

    Return both copies of the formula, with the depths of its parentheses.
    """
    depths = _depths(blanked)
    edits = []  # Each has a start, an end and the new text.
    for call in _STRUCTURE.finditer(blanked):
        depth = depths[call.end() - 1]
        inside = range(call.end(), depths.index(depth - 1, call.end()))
        if bars := [k for k in inside if blanked[k] == "|" and depths[k] == depth]:
            edits.append((call.start(), call.end(), "("))
            edits += [(bars[0], bars[0], "|")] * (call["name"] == "diag" and len(bars) == 1)
    if bare := _BARE_TERM.search(blanked):
        edits += [(bare.start(1), bare.start(1), "("), (len(text), len(text), ")")]
    for start, end, new in sorted(edits, reverse=True):
        text, blanked = (own[:start] + new + own[end:] for own in (text, blanked))
    return text, blanked, _depths(blanked) if edits else depths


def _depths(text: str) -> list[int]:
    """Return the number of parentheses that are open after each character."""
    return list(itertools.accumulate((char == "(") - (char == ")") for char in text))


def _summands(skeleton: str) -> Iterator[tuple[str, str]]:
    """Yield the sign and the text of each part of the outermost sum."""
    sign, start = "", 0
    for position, depth in enumerate(_depths(skeleton)):
        if depth == 0 and skeleton[position] in "+-":
            yield sign, skeleton[start:position].strip()
            sign, start = skeleton[position], position + 1
    yield sign, skeleton[start:].strip()


def _split_terms(
    skeleton: str, variables: _Variables
) -> tuple[tuple[Term, ...], tuple[Expression, ...], tuple[ParsedRandomTerm, ...]]:
    """Return the fixed terms, the offsets and the random terms of the right side."""
    offsets: list[Expression] = []
    random: list[ParsedRandomTerm] = []

    def fixed_part(terms: str) -> str:
        """Set aside the offsets and random terms of a sum, and of the sums added to it."""
        fixed = ""
        for sign, summand in _summands(terms):
            is_offset = summand in variables and variables[summand].root.operation == "offset"
            enclosed = summand.startswith("(") and 0 not in _depths(summand)[:-1]
            has_own_bar = ("|", 1) in zip(summand, _depths(summand), strict=True)
            if enclosed and sign != "-" and not has_own_bar and summand[1:-1].strip():
                if inner := fixed_part(summand[1:-1]).strip().removeprefix("+"):
                    fixed += f" {sign} ({inner})"
            elif "|" in summand:
                parts = _RANDOM_TERM.fullmatch(summand)
                if not parts or sign == "-" or not enclosed:
                    raise ValueError(
                        "Each random term needs one bar and its own parentheses, and is added to "
                        "the other terms: write y ~ x + (1 | id), not y ~ x + 1 | id."
                    )
                random.extend(_random_terms(parts, variables))
            elif is_offset and sign != "-":
                offsets.append(variables[summand])
            else:
                fixed += f" {sign} {summand}"
        return fixed

    return _expand(fixed_part(skeleton), variables, intercept=True), tuple(offsets), tuple(random)


def _random_terms(parts: re.Match[str], variables: _Variables) -> Iterator[ParsedRandomTerm]:
    effects = _expand(parts["effects"], variables, intercept=True)
    groupings = _expand(parts["grouping"], variables, intercept=False)
    if not effects or not groupings or not parts["effects"].strip():
        raise ValueError("A random term needs an effect and a grouping column, as in (1 | id).")
    for written in groupings:
        grouping = tuple(map(_without_category, written))
        if not grouping or any(variable.root.operation != "column" for variable in grouping):
            raise ValueError(
                f"Cannot group by {_term_name(grouping)}: after the bar come column names, "
                "as in (1 | id) or (1 | site:id)."
            )
        names = tuple(variable.name for variable in grouping)
        yield ParsedRandomTerm(effects, names, correlated=parts["bar"] == "|")


def _without_category(expression: Expression) -> Expression:
    """Read ``(1 | factor(id))`` as ``(1 | id)``, since ids are categories already."""
    root = expression.root
    if root.operation == "C" and not root.options and root.operands[0].operation == "column":
        return Expression(root.operands[0], root.operands[0].value)
    return expression


def _refuse_repeated_effects(random: tuple[ParsedRandomTerm, ...]) -> None:
    seen = set()
    for term in random:
        for effect in term.effects:
            if (key := (frozenset(term.grouping), frozenset(effect))) in seen:
                raise ValueError(
                    f"The random effect {_term_name(effect)} appears twice for "
                    f"{':'.join(term.grouping)}. Name each effect once; a random term has an "
                    "intercept unless it starts with 0, as in (1 | id) + (0 + x | id)."
                )
            seen.add(key)


def _term_name(term: Term) -> str:
    return ":".join(variable.name for variable in term) or "Intercept"


def _expand(skeleton: str, variables: _Variables, *, intercept: bool) -> tuple[Term, ...]:
    """Multiply out the operators. Terms come in order of degree, and otherwise as written."""
    parser = DefaultFormulaParser(_CheckedOperators(), include_intercept=intercept)
    try:
        # formulaic reads 0 as "minus 1", which needs something before it.
        expanded = parser.get_terms(_LEADING_REMOVAL.sub("(1 + ", skeleton)).root
    except FormulaicError:
        raise ValueError(_MISPLACED_OPERATOR) from None
    terms: dict[frozenset[Expression], Term] = {}
    for product in expanded:
        names = [part.expr for part in product.factors if part.expr != "1"]
        if not all(name in variables for name in names):
            raise ValueError(_MISPLACED_OPERATOR)
        term = tuple(variables[name] for name in names)
        _check_term(term)
        terms.setdefault(frozenset(term), term)
    if _removes_intercept(skeleton):
        terms.pop(frozenset(), None)
    return tuple(sorted(terms.values(), key=len))


def _removes_intercept(skeleton: str) -> bool:
    """As in R, the last 0 or 1 decides for the whole formula, even from inside parentheses."""
    removes = subtracted = False
    negated = [False]  # This says for each open parenthesis whether it is subtracted.
    for token in re.findall(r"(?:\^|\*\*)\s*\d+|[\w.]+|[-+()]", skeleton):
        if token in ("+", "-"):
            subtracted = negated[-1] != (token == "-")
        elif token == "(":
            negated.append(subtracted)
        elif token == ")":
            subtracted = negated.pop()
        elif token in ("0", "1"):
            removes = subtracted != (token == "0")
    return removes


def _check_term(term: Term) -> None:
    if len(term) > MAX_INTERACTION_ORDER:
        raise ValueError(
            f"The interaction {_term_name(term)} has more than {MAX_INTERACTION_ORDER} variables. "
            "Keep to lower orders, as (a + b + c)^2 does."
        )
    for variable in term:
        if variable.root.operation in ("offset", *PAIRS):
            raise ValueError(
                f"{variable.name} is misplaced: cbind() and Surv() are responses, and offset() is "
                "added on its own to the fixed terms."
            )
        if not list(variable.root.columns()):
            raise ValueError(
                f"The term {variable.name} uses no column. To quote a column name, use backquotes."
            )


class _CheckedOperators(DefaultOperatorResolver):  # type: ignore[misc]
    """This class makes formulaic's operators refuse what is too large or would do nothing."""

    @property
    def operators(self) -> list[Operator]:
        return [
            Operator(
                operator.symbol,
                arity=2,
                precedence=operator.precedence,
                associativity=operator.associativity,
                to_terms=functools.partial(_apply, operator),
            )
            for operator in super().operators
            if operator.arity == 2 and not operator.structural
        ]


def _apply(operator: Operator, left: Any, right: Any) -> Any:
    if operator.symbol not in "+-" and not (left and right):
        raise ValueError(_MISPLACED_OPERATOR)
    if operator.symbol == "-" and any(term not in left and str(term) != "1" for term in right):
        raise ValueError(
            "The formula subtracts a term that it does not contain. A minus sign removes an "
            "earlier term; for arithmetic write I(a - b) or offset(-a)."
        )
    products = len(left) * len(right)
    if operator.symbol in ("^", "**"):
        exponent = " ".join(map(str, right))
        if len(left) == 1 or not re.fullmatch("[1-9]", exponent):
            raise ValueError(
                "Between terms, ^ gives the interactions of a sum up to an order from 1 to 9, "
                "as in (a + b + c)^2. For a power of a column write I(x^2)."
            )
        products = len(left) ** int(exponent)
    if products > _MAX_PRODUCTS or len(terms := operator.to_terms(left, right)) > MAX_TERMS:
        raise ValueError(
            f"The formula expands to too many terms (the limit is {MAX_TERMS}). "
            "Use fewer variables, or interactions of lower order."
        )
    return terms
