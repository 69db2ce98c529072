"""Parse the text of an R formula into a syntax tree, by Dijkstra's shunting-yard algorithm."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from resample_cli.errors import UsageError, quote

_PRECEDENCE = {"~": 1, ",": 2, "=": 3, "+": 4, "-": 4, "*": 5, "/": 5, ":": 6, "^": 7}
_SIGN_PRECEDENCE = _PRECEDENCE["^"]  # so that both -x^2 and x^-2 parse as in R
_MAX_DEPTH = 50  # of the tree, so that the functions that traverse it stay far from Python's recursion limit

# A token's kind is the name of the first group that matches.
_TOKEN = re.compile(
    r"""
    (?P<unclosed> [\w.]+ (['"] | \[(?!.*\])) | (?P<delimiter>['"%]) (?!.*(?P=delimiter)) | \{(?!.*\}) )
    | (?P<number> ([0-9]+\.\.[0-9]+ | ([0-9]+\.?[0-9]* | \.[0-9]+) ([eE][-+]?[0-9]+)?) (?![\w.(]) )  # or a range
    | (?P<open> \( | (?![0-9.]+\() [\w.]+\( )  # with the function's name, if it opens a call
    | (?P<close> \) )
    | (?P<name> [\w.]+ | `(\\. | [^`\\])+` )
    | (?P<operator> \*\* | [-~,=+*/:^] )
    | (?P<unknown> `(?=`) | [^\s`] )
    | (?P<unclosed_backtick> ` )
    """,
    re.VERBOSE | re.DOTALL,
)

_MISSING_NAME = "a column's name is missing."
_MISSING_OPERAND = "this operator needs something on each side."
_MISSING_OPERATOR = "an operator is missing. Put `backticks` round a name that has spaces."
_UNPAIRED = "a bracket, quote or backtick isn't closed, or was never opened. A name with a quote needs `backticks`."


@dataclass(frozen=True)
class Node:
    """A node of a formula's syntax tree. Equality and hashing ignore its position and the whitespace in its text."""

    kind: Literal["name", "number", "dot", "call", "operator"]
    symbol: str  # "+" and "," take any number of operands, and "-" takes one: a - b is a + (-b)
    operands: tuple[Node, ...] = ()
    formula: str = field(default="", compare=False)
    start: int = field(default=0, compare=False)  # an operator has the span of its first operand
    end: int = field(default=0, compare=False)

    @property
    def text(self) -> str:
        """The node's span of the formula, as the user wrote it."""
        return self.formula[self.start : self.end]

    @property
    def location(self) -> str:
        """The prefix of a message about this node, which gives the formula and the position in it."""
        return _format_location(self.formula, self.start)

    def build_error(self, message: str) -> UsageError:
        """Return a `UsageError` with the node's location before `message`."""
        return _build_error(self.formula, self.start, message)

    def is_call(self, *functions: str) -> bool:
        """Return whether this is a call of one of `functions`."""
        return self.kind == "call" and self.symbol in functions

    def is_operator(self, *symbols: str) -> bool:
        """Return whether this is an operator among `symbols`."""
        return self.kind == "operator" and self.symbol in symbols

    def rename_columns(self, get_name: Callable[[Node], str]) -> Node:
        """Return a copy of the tree in which each name node has the symbol `get_name(node)`."""
        symbol = get_name(self) if self.kind == "name" else self.symbol
        operands = tuple(operand.rename_columns(get_name) for operand in self.operands)
        return replace(self, symbol=symbol, operands=operands)

    def walk(self) -> Iterator[Node]:
        """Yield this node and its descendants, in preorder."""
        yield self
        for operand in self.operands:
            yield from operand.walk()


def parse_formula(formula: str) -> Node:
    """Return the syntax tree of `formula`, or raise a `UsageError` that gives the position of the syntax error."""
    tree = _Parser(formula).parse()
    nodes = [tree]
    for _ in range(_MAX_DEPTH + 1):
        nodes = [operand for node in nodes for operand in node.operands]
    if nodes:
        raise UsageError(f"The formula {quote(formula)} is nested over {_MAX_DEPTH} deep. Simplify it.")
    return tree


class _Token(NamedTuple):
    kind: str  # a group of `_TOKEN`, or "sign" for a unary + or -
    text: str
    start: int
    end: int

    @property
    def is_call(self) -> bool:
        return self.kind == "open" and self.text != "("

    @property
    def precedence(self) -> int:
        return _SIGN_PRECEDENCE if self.kind == "sign" else _PRECEDENCE[self.text]


def _tokenize(formula: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(formula):
        kind = str(match.lastgroup)
        if kind.startswith("unclosed"):
            raise _build_error(formula, match.start(), _UNPAIRED)
        if kind == "unknown":
            remedy = "If it is part of a column's name, put `backticks` round the name."
            raise _build_error(formula, match.start(), f"{quote(match[0])} has no meaning in a formula. {remedy}")
        yield _Token(kind, "^" if match[0] == "**" else match[0], *match.span())


class _Parser:
    """It keeps explicit stacks, so that no input can exceed the recursion limit."""

    def __init__(self, formula: str) -> None:
        self._formula = formula
        self._operands: list[Node] = []
        self._pending: list[_Token] = []  # open brackets, and operators whose last operand is incomplete
        self._expects_operand = True
        self._previous = _Token("open", "(", 0, 0)  # locates an error that the next token reveals

    def parse(self) -> Node:
        for token in _tokenize(self._formula):
            if token.kind == "close":
                token = self._close_bracket(token)
            elif token.kind == "operator":
                self._push_operator(token)
            elif not self._expects_operand:
                raise _build_error(self._formula, self._previous.start, _MISSING_OPERATOR)
            elif token.kind == "open":
                self._pending.append(token)
            else:
                self._operands.append(self._build_leaf(token))
            self._previous, self._expects_operand = token, token.kind in ("operator", "open")
        if unclosed := [token for token in self._pending if token.kind == "open"]:
            token = next((token for token in unclosed if token.is_call), unclosed[-1])
            raise _build_error(self._formula, token.start, _UNPAIRED)
        self._finish_expression()
        return self._operands.pop()

    def _push_operator(self, token: _Token) -> None:
        if self._expects_operand:
            if token.text not in ("+", "-"):
                raise _build_error(self._formula, token.start, _MISSING_OPERAND)
            token = token._replace(kind="sign")
        elif token.text != "^":  # which is right-associative, and has the highest precedence
            self._apply_operators(token.precedence)
        self._pending.append(token)

    def _close_bracket(self, closing: _Token) -> _Token:
        """Complete a bracketed expression or a call. Return `closing`, extended over the whole of a call."""
        if not any(token.kind == "open" for token in reversed(self._pending)):
            raise _build_error(self._formula, closing.start, _UNPAIRED)
        self._finish_expression()
        opening = self._pending.pop()
        if not opening.is_call:
            return closing
        inner = self._operands.pop()
        arguments = inner.operands if inner.is_operator(",") else (inner,)
        self._operands.append(Node("call", opening.text[:-1], arguments, self._formula, opening.start, closing.end))
        return closing._replace(start=opening.start)

    def _finish_expression(self) -> None:
        """Reduce everything since the last open bracket to one operand."""
        if self._expects_operand:
            previous = self._previous
            message = _MISSING_OPERAND if previous.kind == "operator" else _MISSING_NAME
            raise _build_error(self._formula, previous.end if previous.is_call else previous.start, message)
        self._apply_operators(min_precedence=0)

    def _apply_operators(self, min_precedence: int) -> None:
        pending = self._pending
        while pending and pending[-1].kind != "open" and pending[-1].precedence >= min_precedence:
            token, right = pending.pop(), self._operands.pop()
            if token.kind == "sign":
                self._operands.append(_build_operation(token.text, right))
            else:
                self._operands.append(_build_binary_operation(token.text, self._operands.pop(), right))

    def _build_leaf(self, token: _Token) -> Node:
        if token.kind == "number":
            return Node("number", token.text, (), self._formula, token.start, token.end)
        name = token.text[1:-1] if token.text.startswith("`") else token.text
        return Node("dot" if token.text == "." else "name", name, (), self._formula, token.start, token.end)


def _build_binary_operation(symbol: str, left: Node, right: Node) -> Node:
    if symbol == "-":
        symbol, right = "+", _build_operation("-", right)
    # A chain such as a + b - c is one node, so that a formula with many terms is not deep.
    if symbol in ("+", ",") and left.is_operator(symbol) and len(left.operands) > 1:
        return replace(left, operands=(*left.operands, right))
    return _build_operation(symbol, left, right)


def _build_operation(symbol: str, *operands: Node) -> Node:
    first = operands[0]
    return Node("operator", symbol, operands, first.formula, first.start, first.end)


def _format_location(formula: str, position: int) -> str:
    return f"In the formula {quote(formula)}, at character {position + 1}"


def _build_error(formula: str, position: int, message: str) -> UsageError:
    return UsageError(f"{_format_location(formula, position)}: {message}")
