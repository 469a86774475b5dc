"""This module parses the expressions of a formula, such as ``log(x + 1)``, into trees.

Python's parser gives the precedence, but nothing is ever passed to ``eval``: a formula, even one
from a file, can name only columns, constants and the functions listed here.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .._spellings import ARGUMENTS, FUNCTIONS

MAX_DEPTH = 100
MAX_BASIS_SIZE = 100

QUOTED = r"""`[^`]*`|"[^"]*"|'[^']*'"""
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"

ELEMENTWISE = ("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sin", "cos")
# These are the options of each function, in the order in which they can follow its argument.
_OPTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((*ELEMENTWISE, "I", "center", "offset"), ()),
    "scale": ("center", "scale"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "lower_bound", "upper_bound", "extrapolation"),
    **dict.fromkeys(("cr", "ns"), ("df", "knots", "lower_bound", "upper_bound", "extrapolation")),
    "round": ("digits",),
    "C": ("ref", "levels"),
    **dict.fromkeys(("factor", "ordered"), ("levels",)),
}
BASES = ("poly", "bs", "cr", "ns")
_CATEGORIES = ("C", "factor", "ordered")  # All three become the operation "C".
# One of these names may follow the first argument of C(), and sets the option "contrast".
_CONTRASTS = {
    **dict.fromkeys(("Treatment", "treatment", "contr.treatment")),
    **dict.fromkeys(("Sum", "sum", "contr.sum"), "sum"),
    **dict.fromkeys(("Poly", "poly", "contr.poly"), "polynomial"),
}
PAIRS = {"cbind": "successes, failures", "Surv": "time, event"}  # These responses have two parts.
_OUTERMOST_ONLY = (*BASES, *_CATEGORIES, "offset", *PAIRS)
# An operator is stored under the name of the NumPy function that carries it out.
_OPERATORS: dict[type[ast.AST], tuple[str, str]] = {
    ast.Add: ("add", "+"),
    ast.Sub: ("subtract", "-"),
    ast.Mult: ("multiply", "*"),
    ast.Div: ("divide", "/"),
    ast.Pow: ("power", "^"),
    ast.USub: ("negative", "-"),
    ast.UAdd: ("positive", "+"),
    ast.Eq: ("equal", "=="),
    ast.NotEq: ("not_equal", "!="),
    ast.Lt: ("less", "<"),
    ast.LtE: ("less_equal", "<="),
    ast.Gt: ("greater", ">"),
    ast.GtE: ("greater_equal", ">="),
    ast.And: ("logical_and", "&"),
    ast.Or: ("logical_or", "|"),
}
# These are respelled before parsing, so that they take the precedence that they have in R.
_PYTHON_SPELLING = {"^": "**", "&": "and", "|": "or"}
_BOOLEANS = {"True": True, "TRUE": True, "False": False, "FALSE": False}
_TOKEN = re.compile(rf"(?P<number>{NUMBER})|(?P<word>{QUOTED}|[\w.]+)|[\^&|\s]")


def is_number(value: Any) -> bool:
    """Return whether a value is an int or a float, and is finite as a float."""
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def _is_size(value: Any) -> bool:
    return type(value) is int and 1 <= value <= MAX_BASIS_SIZE


def _are_knots(value: Any) -> bool:
    numbers = isinstance(value, tuple) and all(map(is_number, value))
    return numbers and len(value) <= MAX_BASIS_SIZE and list(value) == sorted(value)


# Each option has a test of its value, and the words in which an error asks for a valid one.
_OPTION_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(("df", "degree"), (_is_size, f"a whole number from 1 to {MAX_BASIS_SIZE}")),
    **dict.fromkeys(("lower_bound", "upper_bound"), (is_number, "a number")),
    "center": (lambda x: isinstance(x, bool) or is_number(x), "True, False or a number"),
    "scale": (lambda x: isinstance(x, bool) or is_number(x), "True, False or a number"),
    "digits": (lambda x: type(x) is int and abs(x) <= 15, "a whole number from -15 to 15"),
    "raw": (lambda x: isinstance(x, bool), "True or False"),
    "extrapolation": (lambda x: x in ("raise", "clip", "extend"), "'raise', 'clip' or 'extend'"),
    "knots": (_are_knots, f"a list of up to {MAX_BASIS_SIZE} increasing numbers, such as [1, 2.5]"),
    "ref": (lambda x: isinstance(x, str | int | float), "one level, such as 'placebo'"),
    "levels": (
        lambda x: isinstance(x, tuple) and len(set(x)) == len(x),
        "a list of distinct levels, such as ['low', 'high']",
    ),
}


@dataclass(frozen=True)
class Node:
    """A Node is a "column" or a "constant" with its `value`, or a function of its `operands`."""

    operation: str
    operands: tuple[Node, ...] = ()
    value: Any = None
    options: tuple[tuple[str, Any], ...] = ()

    def walk(self) -> Iterator[Node]:
        """Yield this node, and then those below it."""
        yield self
        for operand in self.operands:
            yield from operand.walk()

    def columns(self) -> Iterator[str]:
        return (node.value for node in self.walk() if node.operation == "column")


@dataclass(frozen=True)
class Expression:
    """An Expression is a tree with the name that the user wrote. Only the trees are compared."""

    root: Node
    name: str = field(compare=False)


class _Refused(Exception):
    """This error says why an expression is not allowed, and `parse_expression` adds which one."""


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
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # Deep nesting raises the last.
        raise ValueError(
            f"Cannot read {text!r} in the formula. Check its syntax, and put backquotes around "
            "a column name that starts with a digit or holds spaces or symbols."
        ) from None
    # The user's words now take the place of their stand-ins. Any other name becomes empty.
    for part in ast.walk(tree):
        if isinstance(part, ast.Name):
            part.id = words.get(part.id, "")
        elif isinstance(part, ast.keyword):
            part.arg = words.get(part.arg or "", "")
    try:
        root = _convert(tree, depth=0)
    except _Refused as reason:
        raise ValueError(f"Cannot use {text!r} in a formula: {reason}.") from None
    return Expression(root, root.value if root.operation == "column" else text)


def _convert(tree: ast.expr, depth: int) -> Node:
    if depth > MAX_DEPTH:
        raise _Refused(f"it is over {MAX_DEPTH} operations deep; compute it as a column instead")

    def apply(operator: ast.AST, *operands: ast.expr) -> Node:
        if type(operator) not in _OPERATORS:
            raise _Refused("the operators are + - * / ^ == != < <= > >= & |")
        operation, _ = _OPERATORS[type(operator)]
        return Node(operation, tuple(_convert(operand, depth + 1) for operand in operands))

    match tree:
        case ast.Constant(value) if is_number(value):
            return Node("constant", value=value)
        case ast.Name(word) if word:
            return _convert_word(word)
        case ast.UnaryOp(operator, operand):
            return apply(operator, operand)
        case ast.BinOp(left, binary, right):
            return apply(binary, left, right)
        case ast.Compare(left, [comparison], [right]):
            return apply(comparison, left, right)
        case ast.BoolOp(logical, [first, *rest]):
            return apply(logical, first, ast.BoolOp(logical, rest) if rest[1:] else rest[0])
        case ast.Call(ast.Name(word)) if word:
            return _convert_call(word, tree, depth)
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


def _convert_call(function: str, call: ast.Call, depth: int) -> Node:
    if function.removeprefix("np.") in ELEMENTWISE:
        function = function.removeprefix("np.")
    _refuse_foreign(function)
    if function not in _OPTIONS and function not in PAIRS:
        raise _Refused(
            f"{function}() is not one of the functions {', '.join([*_OPTIONS, *PAIRS])}; "
            "compute anything else as a column of the data"
        )
    if depth and function in _OUTERMOST_ONLY:
        raise _Refused(f"{function}() cannot go inside another function")
    if function in _CATEGORIES:
        return _convert_category(function, call)
    arguments, options = _split_arguments(function, call.args, call.keywords)
    if {"df", "knots"} <= options.keys():
        raise _Refused("give df or knots, and not both")
    operands = tuple(_convert(argument, depth + 1) for argument in arguments)
    return Node(function, operands, options=tuple(sorted(options.items())))


def _refuse_foreign(function: str) -> None:
    """Refuse a function that R has under another name, and say what to write in its place."""
    if function in FUNCTIONS:
        raise _Refused(f"there is no {function}(); write {FUNCTIONS[function]}")


def _convert_category(function: str, call: ast.Call) -> Node:
    arguments, contrast = list(call.args), "polynomial" if function == "ordered" else None
    if function == "C" and arguments[1:] and (name := _bare_name(arguments[1])):
        given = arguments.pop(1)
        has_arguments = isinstance(given, ast.Call) and (given.args or given.keywords)
        if has_arguments:
            _refuse_foreign(name)
        if name not in _CONTRASTS or has_arguments:
            raise _Refused("write C(x, Sum) or C(x, Poly), or C(x, ref='level') for a reference")
        contrast = _CONTRASTS[name]
    (source,), options = _split_arguments(function, arguments, call.keywords)
    if contrast and "ref" in options:
        raise _Refused("these contrasts have no reference level; set the order with levels=")
    # In R the argument must be a category already, so its users write C(factor(x), sum).
    if isinstance(source, ast.Call) and _bare_name(source) == "factor":
        inner = _convert_category("factor", source)
        operands, options = inner.operands, dict(inner.options) | options
    else:
        operands = (_convert(source, depth=1),)
    options |= {"contrast": contrast} if contrast else {}
    return Node("C", operands, options=tuple(sorted(options.items())))


def _bare_name(tree: ast.expr) -> Any:
    """Return the name that a tree is or calls, or None if there is none."""
    match tree:
        case ast.Name(word) | ast.Call(ast.Name(word)) if word:
            return next(_convert_word(word).columns(), None)
    return None


def _split_arguments(
    function: str, arguments: list[ast.expr], keywords: list[ast.keyword]
) -> tuple[list[ast.expr], dict[str, Any]]:
    """Return the operands of a call, and the checked values of its options."""
    count, allowed = 2 if function in PAIRS else 1, _OPTIONS.get(function, ())
    given = list(zip(allowed, arguments[count:], strict=False))
    given += [(keyword.arg or "", keyword.value) for keyword in keywords]
    names = {name for name, _ in given}
    for name in sorted(names & ARGUMENTS.keys()):
        raise _Refused(f"there is no {name}=; write {ARGUMENTS[name]}")
    # There are fewer names than options if a name repeats, or if an argument is left over.
    all_named = len(names) == len(arguments[count:]) + len(keywords)
    if len(arguments) < count or not all_named or not names.issubset(allowed):
        usage = [PAIRS.get(function, "x"), *(f"{name}=" for name in allowed)]
        raise _Refused(f"write it as {function}({', '.join(usage)})")
    return arguments[:count], {name: _convert_option(name, tree) for name, tree in given}


def _convert_option(name: str, tree: ast.expr) -> Any:
    is_valid, requirement = _OPTION_RULES[name]
    refusal = _Refused(f"{name} must be {requirement}")

    def constant(item: ast.expr) -> Any:
        match item:
            case ast.Constant(number) if is_number(number):
                return number
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return -number
            case ast.Name(word) if word and _convert_word(word).operation == "constant":
                return _convert_word(word).value
            case ast.Call(ast.Name(word)):
                _refuse_foreign(word)
        raise refusal

    items = tree.elts if isinstance(tree, ast.List | ast.Tuple) else None
    value = constant(tree) if items is None else tuple(map(constant, items))
    if not is_valid(value):
        raise refusal
    return value


def spell(node: Node) -> str:
    """Return text that `parse_expression` turns back into this node."""
    if node.operation == "constant":
        return _spell_constant(node.value)
    if node.operation == "column":
        is_plain = re.fullmatch(r"[^\W\d][\w.]*", node.value) and node.value not in _BOOLEANS
        return str(node.value) if is_plain else f"`{node.value}`"
    symbols = dict(_OPERATORS.values())
    if symbol := symbols.get(node.operation):
        # Parentheses around every inner operator make precedence irrelevant.
        parts = [f"({spell(x)})" if x.operation in symbols else spell(x) for x in node.operands]
        return f" {symbol} ".join(parts) if parts[1:] else symbol + parts[0]
    options, parts = dict(node.options), list(map(spell, node.operands))
    if contrast := options.pop("contrast", None):
        parts.append(next(name for name, own in _CONTRASTS.items() if own == contrast))
    parts += [f"{name}={_spell_constant(value)}" for name, value in options.items()]
    return f"{node.operation}({', '.join(parts)})"


def _spell_constant(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_spell_constant, value))}]"
    if isinstance(value, str):  # Text has no escapes, so it never holds both kinds of quote.
        return f'"{value}"' if "'" in value else f"'{value}'"
    return repr(value).replace("inf", "1e999")  # A level written as -1e999 overflows.
