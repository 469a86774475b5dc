"""The expressions of a formula, such as ``log(x + 1)``, parsed into trees of allowed operations.

Python's parser gives the precedence, but nothing is ever passed to ``eval``: a formula, even one
from a file, can name only columns, constants and the functions listed here.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._spellings import ARGUMENTS, FUNCTIONS

MAX_DEPTH = 100
MAX_BASIS_SIZE = 100

QUOTED = r"""`[^`]*`|"[^"]*"|'[^']*'"""
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"

ELEMENTWISE = ("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sin", "cos")
# The options of each function, in the order in which they can follow its first argument.
_OPTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((*ELEMENTWISE, "I", "center", "offset"), ()),
    "scale": ("center", "scale"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "lower_bound", "upper_bound", "extrapolation"),
    "cr": ("df", "knots", "lower_bound", "upper_bound", "extrapolation"),
    "ns": ("df", "knots", "lower_bound", "upper_bound", "extrapolation"),
    "round": ("digits",),
    "C": ("ref", "levels"),
    "factor": ("levels",),
    "ordered": ("levels",),
}
BASES = ("poly", "bs", "cr", "ns")
_CATEGORIES = ("C", "factor", "ordered")  # all three become the operation "C"
# What may follow the first argument of C(), and the option "contrast" that it gives.
_CONTRASTS = {
    **dict.fromkeys(("Treatment", "treatment", "contr.treatment")),
    **dict.fromkeys(("Sum", "sum", "contr.sum"), "sum"),
    **dict.fromkeys(("Poly", "poly", "contr.poly"), "polynomial"),
}
PAIRS = {"cbind": "successes, failures", "Surv": "time, event"}  # responses of two columns
_OUTERMOST_ONLY = (*BASES, *_CATEGORIES, "offset", *PAIRS)
# Operators are stored under the names of the NumPy functions that carry them out.
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.And: "logical_and",
    ast.Or: "logical_or",
}
# Respelled before parsing, so that they take the precedence they have in R.
_PYTHON_SPELLING = {"^": "**", "&": "and", "|": "or"}
_BOOLEANS = {"True": True, "TRUE": True, "False": False, "FALSE": False}
_TOKEN = re.compile(rf"(?P<number>{NUMBER})|(?P<word>{QUOTED}|[\w.]+)|[\^&|\s]")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= float(np.finfo(float).max)


_OptionRule = tuple[Callable[[Any], bool], str]
_SIZE: _OptionRule = (
    lambda value: type(value) is int and 1 <= value <= MAX_BASIS_SIZE,
    f"a whole number from 1 to {MAX_BASIS_SIZE}",
)
_BOUND: _OptionRule = (_is_number, "a number")
_SWITCH_OR_NUMBER: _OptionRule = (
    lambda value: isinstance(value, bool) or _is_number(value),
    "True, False or a number",
)
_OPTION_RULES: dict[str, _OptionRule] = {
    "df": _SIZE,
    "degree": _SIZE,
    "digits": (
        lambda value: type(value) is int and abs(value) <= 15,
        "a whole number from -15 to 15",
    ),
    "lower_bound": _BOUND,
    "upper_bound": _BOUND,
    "center": _SWITCH_OR_NUMBER,
    "scale": _SWITCH_OR_NUMBER,
    "raw": (lambda value: isinstance(value, bool), "True or False"),
    "extrapolation": (
        lambda value: value in ("raise", "clip", "extend"),
        "'raise', 'clip' or 'extend'",
    ),
    "knots": (
        lambda value: (
            isinstance(value, tuple)
            and len(value) <= MAX_BASIS_SIZE
            and all(map(_is_number, value))
            and list(value) == sorted(value)
        ),
        f"a list of up to {MAX_BASIS_SIZE} increasing numbers, such as [1, 2.5]",
    ),
    "ref": (lambda value: isinstance(value, str | int | float), "one level, such as 'placebo'"),
    "levels": (
        lambda value: isinstance(value, tuple) and len(set(value)) == len(value),
        "a list of distinct levels, such as ['low', 'high']",
    ),
}


@dataclass(frozen=True)
class Node:
    """A "column" or "constant" with its `value`, or else a function of its `operands`."""

    operation: str
    operands: tuple[Node, ...] = ()
    value: Any = None
    options: tuple[tuple[str, Any], ...] = ()

    def walk(self) -> Iterator[Node]:
        """This node, then those below it."""
        yield self
        for operand in self.operands:
            yield from operand.walk()

    def columns(self) -> Iterator[str]:
        return (node.value for node in self.walk() if node.operation == "column")


@dataclass(frozen=True)
class Expression:
    """A tree and the name it goes by. Two spellings of one tree are equal."""

    root: Node
    name: str = field(compare=False)


class _Refused(Exception):
    """Why an expression is not allowed; `parse_expression` adds which one."""


def parse_expression(text: str) -> Expression:
    """Parse a column name or a function call."""
    words: dict[str, str] = {}

    def respell(token: re.Match[str]) -> str:
        if token["word"]:
            # Stand-ins let a column be called `class`, `Sepal.Length` or anything in backquotes.
            stand_in = f"word{len(words)}"
            words[stand_in] = token["word"]
            return f" {stand_in} "
        return f" {token['number'] or _PYTHON_SPELLING.get(token[0], '')} "

    try:
        tree = ast.parse(_TOKEN.sub(respell, text).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last two: deep nesting
        raise ValueError(
            f"Cannot read {text!r} in the formula. Check its syntax, and put backquotes around "
            "a column name that starts with a digit or holds spaces or symbols."
        ) from None
    try:
        root = _convert(tree, words, depth=0)
    except _Refused as reason:
        raise ValueError(f"Cannot use {text!r} in a formula: {reason}.") from None
    return Expression(root, root.value if root.operation == "column" else text)


def _convert(tree: ast.expr, words: dict[str, str], depth: int) -> Node:
    if depth > MAX_DEPTH:
        raise _Refused(f"it is over {MAX_DEPTH} operations deep; compute it as a column instead")

    def apply(operator: ast.AST, *operands: ast.expr) -> Node:
        if type(operator) not in _OPERATORS:
            raise _Refused("the operators are + - * / ^ == != < <= > >= & |")
        converted = tuple(_convert(operand, words, depth + 1) for operand in operands)
        return Node(_OPERATORS[type(operator)], converted)

    match tree:
        case ast.Constant(value) if _is_number(value):
            return Node("constant", value=value)
        case ast.Name(stand_in) if stand_in in words:
            return _convert_word(words[stand_in])
        case ast.UnaryOp(operator, operand):
            return apply(operator, operand)
        case ast.BinOp(left, binary, right):
            return apply(binary, left, right)
        case ast.Compare(left, [comparison], [right]):
            return apply(comparison, left, right)
        case ast.BoolOp(logical, [first, *rest]):
            return apply(logical, first, ast.BoolOp(logical, rest) if rest[1:] else rest[0])
        case ast.Call(ast.Name(stand_in)) if stand_in in words:
            return _convert_call(words[stand_in], tree, words, depth)
    raise _Refused(
        "an expression holds only columns, constants, arithmetic, single comparisons and "
        "function calls; compute anything else as a column of the data"
    )


def _convert_word(word: str) -> Node:
    if word[0] in "'\"":
        return Node("constant", value=word[1:-1])
    if word in _BOOLEANS:
        return Node("constant", value=_BOOLEANS[word])
    return Node("column", value=word.strip("`"))


def _convert_call(function: str, call: ast.Call, words: dict[str, str], depth: int) -> Node:
    if function.removeprefix("np.") in ELEMENTWISE:
        function = function.removeprefix("np.")
    if function in FUNCTIONS:
        raise _no_such_function(function)
    if function not in _OPTIONS and function not in PAIRS:
        raise _Refused(
            f"{function}() is not one of the functions {', '.join([*_OPTIONS, *PAIRS])}; "
            "compute anything else as a column of the data"
        )
    if depth and function in _OUTERMOST_ONLY:
        raise _Refused(f"{function}() cannot go inside another function")

    if function in _CATEGORIES:
        return _convert_category(function, call, words)
    count = 2 if function in PAIRS else 1
    options = _convert_options(function, call.args, call.keywords, words)
    if {"df", "knots"} <= options.keys():
        raise _Refused("give df or knots, and not both")
    operands = tuple(_convert(operand, words, depth + 1) for operand in call.args[:count])
    return Node(function, operands, options=tuple(sorted(options.items())))


def _no_such_function(function: str) -> _Refused:
    return _Refused(f"there is no {function}(); write {FUNCTIONS[function]}")


def _convert_category(function: str, call: ast.Call, words: dict[str, str]) -> Node:
    arguments, contrast = list(call.args), "polynomial" if function == "ordered" else None
    if function == "C" and arguments[1:] and (name := _bare_name(arguments[1], words)):
        given = arguments[1]
        has_arguments = isinstance(given, ast.Call) and (given.args or given.keywords)
        if name in FUNCTIONS and has_arguments:
            raise _no_such_function(name)
        if name not in _CONTRASTS or has_arguments:
            raise _Refused("write C(x, Sum) or C(x, Poly), or C(x, ref='level') for a reference")
        contrast = _CONTRASTS[name]
        del arguments[1]
    options = _convert_options(function, arguments, call.keywords, words)
    if contrast and "ref" in options:
        raise _Refused("these contrasts have no reference level; set the order with levels=")
    source = arguments[0]
    # R's contrasts need a factor, so its users write C(factor(x), sum).
    if isinstance(source, ast.Call) and _bare_name(source, words) == "factor":
        inner = _convert_category("factor", source, words)
        operands, options = inner.operands, dict(inner.options) | options
    else:
        operands = (_convert(source, words, depth=1),)
    if contrast:
        options["contrast"] = contrast
    return Node("C", operands, options=tuple(sorted(options.items())))


def _bare_name(tree: ast.expr, words: dict[str, str]) -> str | None:
    """The unquoted name that a tree is or calls, if any."""
    match tree:
        case ast.Name(stand_in) | ast.Call(ast.Name(stand_in)) if stand_in in words:
            word = _convert_word(words[stand_in])
            return word.value if word.operation == "column" else None
    return None


def _convert_options(
    function: str, arguments: list[ast.expr], keywords: list[ast.keyword], words: dict[str, str]
) -> dict[str, Any]:
    count = 2 if function in PAIRS else 1
    allowed = _OPTIONS.get(function, ())
    given = list(zip(allowed, arguments[count:], strict=False))
    given += [(words.get(keyword.arg or "", ""), keyword.value) for keyword in keywords]
    names = {name for name, _ in given}
    for name in sorted(names & ARGUMENTS.keys()):
        raise _Refused(f"there is no {name}=; write {ARGUMENTS[name]}")
    if (
        not count <= len(arguments) <= count + len(allowed)
        or len(names) < len(given)
        or not names.issubset(allowed)
    ):
        usage = [PAIRS.get(function, "x"), *(f"{name}=" for name in allowed)]
        raise _Refused(f"write it as {function}({', '.join(usage)})")
    return {name: _convert_option(name, tree, words) for name, tree in given}


def _convert_option(name: str, tree: ast.expr, words: dict[str, str]) -> Any:
    is_valid, requirement = _OPTION_RULES[name]
    refusal = _Refused(f"{name} must be {requirement}")

    def constant(item: ast.expr) -> Any:
        match item:
            case ast.Constant(number) if _is_number(number):
                return number
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return -number
            case ast.Name(stand_in) if stand_in in words:
                word = _convert_word(words[stand_in])
                if word.operation == "constant":
                    return word.value
            case ast.Call(ast.Name(stand_in)) if words.get(stand_in) in FUNCTIONS:
                raise _no_such_function(words[stand_in])
        raise refusal

    if isinstance(tree, ast.List | ast.Tuple):
        value = tuple(map(constant, tree.elts))
    else:
        value = constant(tree)
    if not is_valid(value):
        raise refusal
    return value
