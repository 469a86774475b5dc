"""Mixed-model formulas, split into response, fixed terms, offsets and random terms.

Each column or call is first replaced by a stand-in such as ``v3``. formulaic then expands the
operators of that skeleton, and so never sees, let alone evaluates, anything that the user wrote.
"""

from __future__ import annotations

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
# Products that one operator may form before duplicates are removed.
_MAX_PRODUCTS = 20_000

Term = tuple[Expression, ...]
"""A product of expressions. The empty product is the intercept."""

_ATOM = re.compile(r"[\w.]+(?P<call>\s*\()?")
_LEADING_REMOVAL = re.compile(r"\(\s*(?=(?:0|-\s*1)(?![\w.]))")
_RANDOM_TERM = re.compile(r"\((?P<effects>[^|]+)(?P<bar>\|\|?)(?P<grouping>[^|]+)\)")


@dataclass(frozen=True)
class RandomTerm:
    """Effects that vary by the combined values of the `grouping` columns."""

    effects: tuple[Term, ...]
    grouping: tuple[str, ...]
    correlated: bool


@dataclass(frozen=True)
class Formula:
    """A parsed formula. ``(1 | a/b)`` has become two random terms, by ``a`` and by ``a:b``."""

    response: Expression
    fixed: tuple[Term, ...]
    offsets: tuple[Expression, ...]
    random: tuple[RandomTerm, ...]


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
    if not random:
        raise ValueError(
            f"The formula {text!r} has no random term. Add one such as + (1 | id), where id is "
            "the column that says which cluster each row belongs to."
        )
    _refuse_repeated_effects(random)
    return Formula(variables[left], fixed, offsets, random)


def has_random_term(text: str) -> bool:
    if not isinstance(text, str):
        raise TypeError(f"formula must be a string, not {type(text).__name__}.")
    return "|" in _skeleton(text)[1]


@functools.lru_cache(maxsize=256)
def parse_zero_formula(text: str) -> tuple[Term, ...]:
    """Parse ``~ terms``, which has fixed terms only."""
    left, right, variables = _skeleton(text)
    fixed, offsets, random = _split_terms(right, variables)
    if left or offsets or random or not fixed:
        raise ValueError(
            "zero_formula takes one or more fixed terms, with no response, offset or random "
            f"term. Write it like '~ 1' or '~ x', not {text!r}."
        )
    return fixed


def _skeleton(text: str) -> tuple[str, str, dict[str, Expression]]:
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

    stand_ins: dict[Expression, str] = {}
    skeleton = ""
    end = 0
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
        raise ValueError(
            f"The formula {text!r} needs exactly one ~, as in 'y ~ x + (1 | id)' "
            "or, for zero_formula, '~ x'."
        )
    left, right = skeleton.split("~")
    return left.strip(), right.strip(), {name: found for found, name in stand_ins.items()}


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
    skeleton: str, variables: dict[str, Expression]
) -> tuple[tuple[Term, ...], tuple[Expression, ...], tuple[RandomTerm, ...]]:
    offsets: list[Expression] = []
    random: list[RandomTerm] = []

    def fixed_part(terms: str) -> str:
        """Set aside the offsets and random terms of a sum, and of the sums added to it."""
        fixed = ""
        for sign, summand in _summands(terms):
            enclosed = summand.startswith("(") and 0 not in _depths(summand)[:-1]
            is_sum = enclosed and sign != "-" and not _has_outer_bar(summand[1:-1])
            if is_sum and summand[1:-1].strip():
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
            elif (
                sign != "-"
                and summand in variables
                and variables[summand].root.operation == "offset"
            ):
                offsets.append(variables[summand])
            else:
                fixed += f" {sign} {summand}"
        return fixed

    fixed = _expand(fixed_part(skeleton), variables, intercept=True)
    return fixed, tuple(offsets), tuple(random)


def _has_outer_bar(skeleton: str) -> bool:
    return ("|", 0) in zip(skeleton, _depths(skeleton), strict=True)


def _random_terms(parts: re.Match[str], variables: dict[str, Expression]) -> Iterator[RandomTerm]:
    effects = _expand(parts["effects"], variables, intercept=True)
    groupings = _expand(parts["grouping"], variables, intercept=False)
    if not effects or not groupings or not parts["effects"].strip():
        raise ValueError("A random term needs an effect and a grouping column, as in (1 | id).")
    for written in groupings:
        grouping = tuple(map(_without_factor, written))
        if not grouping or any(factor.root.operation != "column" for factor in grouping):
            raise ValueError(
                f"Cannot group by {_term_name(grouping)}: after the bar come column names, "
                "as in (1 | id) or (1 | site:id)."
            )
        yield RandomTerm(effects, tuple(factor.name for factor in grouping), parts["bar"] == "|")


def _without_factor(expression: Expression) -> Expression:
    """Ids are categories already, so ``(1 | factor(id))`` is ``(1 | id)``."""
    root = expression.root
    if root.operation == "C" and not root.options and root.operands[0].operation == "column":
        return Expression(root.operands[0], root.operands[0].value)
    return expression


def _refuse_repeated_effects(random: tuple[RandomTerm, ...]) -> None:
    seen = set()
    for term in random:
        for effect in term.effects:
            key = frozenset(term.grouping), frozenset(effect)
            if key in seen:
                raise ValueError(
                    f"The random effect {_term_name(effect)} appears twice for "
                    f"{':'.join(term.grouping)}. Name each effect once; a random term has an "
                    "intercept unless it starts with 0, as in (1 | id) + (0 + x | id)."
                )
            seen.add(key)


def _term_name(term: Term) -> str:
    return ":".join(factor.name for factor in term) or "Intercept"


def _expand(skeleton: str, variables: dict[str, Expression], intercept: bool) -> tuple[Term, ...]:
    """Multiply out the operators. Terms come in order of degree, and otherwise as written."""
    parser = DefaultFormulaParser(_CheckedOperators(), include_intercept=intercept)
    try:
        # formulaic reads 0 as "minus 1", which needs something before it.
        expanded = parser.get_terms(_LEADING_REMOVAL.sub("(1 + ", skeleton)).root
    except FormulaicError:
        raise _misplaced_operator() from None
    terms: dict[frozenset[Expression], Term] = {}
    for product in expanded:
        names = [factor.expr for factor in product.factors if factor.expr != "1"]
        if not all(name in variables for name in names):
            raise _misplaced_operator()
        term = tuple(variables[name] for name in names)
        _check_term(term)
        terms.setdefault(frozenset(term), term)
    if _removes_intercept(skeleton):
        terms.pop(frozenset(), None)
    return tuple(sorted(terms.values(), key=len))


def _removes_intercept(skeleton: str) -> bool:
    """As in R, the last 0 or 1 decides for the whole formula, even from inside parentheses."""
    removes, negated = False, [False]  # for each open parenthesis, whether it is subtracted
    subtracted = False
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
    for factor in term:
        if factor.root.operation in ("offset", *PAIRS):
            raise ValueError(
                f"{factor.name} is misplaced: cbind() and Surv() are responses, and offset() is "
                "added on its own to the fixed terms."
            )
        if not list(factor.root.columns()):
            raise ValueError(
                f"The term {factor.name} uses no column. To quote a column name, use backquotes."
            )


def _misplaced_operator() -> ValueError:
    return ValueError(
        "The formula has a missing or misplaced operator or number. Terms are joined by "
        "+ - * : / and ^, and the only numbers are 0, 1 and powers. Put arithmetic inside I(), "
        "and backquotes around a column name that holds spaces."
    )


class _CheckedOperators(DefaultOperatorResolver):  # type: ignore[misc]
    """formulaic's operators, refusing what would blow up or would silently do nothing."""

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
        raise _misplaced_operator()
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
