"""Validate a formula's syntax tree: every check that needs no data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from resample_cli import limits
from resample_cli.engine.design_matrix.formula.expressions import FUNCTIONS, OPERATORS, list_column_names
from resample_cli.engine.design_matrix.formula.parser import Node, parse_formula
from resample_cli.errors import UsageError, format_list, quote

CATEGORICAL_FUNCTIONS = ("C", "factor")
# The functions that make several columns, with the keyword and the minimum of their size: the second argument.
BASIS_FUNCTIONS = {"poly": ("degree", 1), "ns": ("df", 1), "bs": ("df", 3)}
_ALL_FUNCTIONS = [*FUNCTIONS, *CATEGORICAL_FUNCTIONS, *BASIS_FUNCTIONS, "offset"]


class Formula:
    """A parsed and validated formula, with the syntax trees `left` and `right` of its two sides.

    Above its variables, `right` has only the operators + - : * and ^. The operands of a basis function are its argument
    and its size, without keywords, and poly(raw = TRUE) has become the function "raw poly".
    """

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        tree = parse_formula(self.text) if self.text.count("~") and not self.text.startswith("~") else None
        if tree is None or not tree.is_operator("~"):
            raise UsageError(f"The formula {quote(self.text)} needs a response, then ~, then terms, as in 'y ~ x'.")
        self.left, self.right = _validate_response(tree.operands[0]), _validate_terms(tree.operands[1])

    def list_name_nodes(self) -> list[Node]:
        """Return every occurrence of a column's name, from left to right."""
        return [node for side in (self.left, self.right) for node in side.walk() if node.kind == "name"]

    def iter_basis_calls(self) -> Iterator[Node]:
        """Yield the calls of poly, ns and bs."""
        return (node for node in self.right.walk() if node.is_call(*BASIS_FUNCTIONS, "raw poly"))

    def format_text(self, sizes: Mapping[Node, int], node: Node | None = None) -> str:
        """Return the text of the formula, or of its variable `node`, with each range's value from `sizes`."""
        start, end = (node.start, node.end) if node else (0, len(self.text))
        text = self.text[:end]
        for call in sorted(self.iter_basis_calls(), key=lambda call: -call.start):
            size = call.operands[1]
            if call in sizes and ".." in size.symbol and start <= size.start < end:
                text = f"{text[: size.start]}{sizes[call]}{text[size.end :]}"
        return text[start:]


def get_basis_sizes(call: Node) -> range:
    """Return the degrees, or degrees of freedom, of a basis call: one value or a range such as 1..6."""
    first, _, last = call.operands[1].symbol.partition("..")
    return range(int(first), int(last or first) + 1)


def _validate_response(node: Node) -> Node:
    if node.is_operator("~"):
        raise node.operands[1].build_error("a formula has only one ~.")
    if node.kind not in ("name", "call") or node.is_call(*BASIS_FUNCTIONS, "offset"):
        raise node.build_error(
            "the left side must be one column, or a function of columns such as log(y) or I(y / n). "
            "Put `backticks` round a name that has symbols in it."
        )
    return _validate_variable(node)


def _validate_terms(node: Node) -> Node:
    if node.is_operator("^"):
        base, order = node.operands
        if base.kind in ("name", "call"):
            raise node.build_error(f"^ crosses terms, as in (a + b)^2. For a power, write I({base.text}^{order.text}).")
        if not (order.kind == "number" and order.symbol.isdigit() and float(order.symbol)):
            raise order.build_error("^ needs a positive integer, as in (a + b)^2.")
        return replace(node, operands=(_validate_terms(base), order))
    if node.is_operator(":", "*") and (numbers := [operand for operand in node.operands if operand.kind == "number"]):
        raise numbers[0].build_error("a number can't be crossed with a term. For arithmetic, use I(), as in I(2 * x).")
    if node.is_operator("+", "-", ":", "*"):
        return replace(node, operands=tuple(map(_validate_terms, node.operands)))
    if node.kind == "operator":
        remedy = "For a ratio, write I(a / b); for b within a, a + a:b." if node.symbol == "/" else "Join terms with +."
        raise node.operands[1].build_error(f"{quote(node.symbol)} can't come before a term. {remedy}")
    if node.kind == "number" and node.symbol not in ("0", "1"):
        raise node.build_error(f"{quote(node.text)} is no term. If it is a column's name, put `backticks` round it.")
    return _validate_variable(node) if node.kind == "call" else node


def _validate_variable(node: Node) -> Node:
    if node.is_call(*BASIS_FUNCTIONS):
        node = _validate_basis_call(node)
        _check_arithmetic(node.operands[0])
    else:
        _check_arithmetic(_get_only_argument(node) if node.is_call(*CATEGORICAL_FUNCTIONS, "offset") else node)
    if not list_column_names(node):
        raise node.build_error(f"{quote(node.text)} names no column. Put `backticks` round a name that is a number.")
    return node


def _validate_basis_call(call: Node) -> Node:
    """Return `call` with the operands (argument, size), and without its keywords."""
    (keyword, minimum), (argument, *other_arguments) = BASIS_FUNCTIONS[call.symbol], call.operands
    function, example = call.symbol, f"{call.symbol}(x, 4) or {call.symbol}(x, {minimum}..6)"
    for raw_argument in [
        operand for operand in other_arguments if function == "poly" and _get_keyword(operand) == "raw"
    ]:
        if raw_argument.operands[1].text in ("TRUE", "T", "FALSE", "F"):
            other_arguments.remove(raw_argument)
            function = "raw poly" if raw_argument.operands[1].text[0] == "T" else function
    sizes: Sequence[Node] = [
        operand.operands[1] if _get_keyword(operand) == keyword else operand for operand in other_arguments
    ]
    if len(sizes) != 1 or sizes[0].kind != "number" or not sizes[0].symbol.replace("..", "").isdigit():
        raise call.build_error(f"{call.symbol} takes a column and an integer or a range, as in {example}.")
    first, _, last = sizes[0].symbol.partition("..")
    if not minimum <= float(first) <= float(last or first) <= limits.MAX_DEGREE:
        raise sizes[0].build_error(f"the {keyword} of {call.symbol} runs from {minimum} up to {limits.MAX_DEGREE}.")
    return replace(call, symbol=function, operands=(argument, sizes[0]))


def _get_keyword(argument: Node) -> str | None:
    return argument.operands[0].symbol if argument.is_operator("=") else None


def _get_only_argument(call: Node) -> Node:
    if len(call.operands) > 1:
        raise call.operands[1].build_error(f"{call.symbol} takes one argument.")
    return call.operands[0]


def _check_arithmetic(tree: Node) -> None:
    for node in tree.walk():
        if node.is_call(*FUNCTIONS):
            _get_only_argument(node)
        elif node.is_call(*_ALL_FUNCTIONS):
            raise node.build_error(f"{node.symbol}() can't be inside another function. Make it a term of its own.")
        elif node.kind == "call":
            raise node.build_error(_describe_unknown_function(node.symbol))
        elif node.kind == "operator" and node.symbol not in OPERATORS:
            raise node.build_error(f"{quote(node.symbol)} isn't arithmetic, which has + - * / and ^.")
        elif node.kind == "dot" or (node.kind == "number" and ".." in node.symbol):
            raise node.build_error(f"{quote(node.text)} has no meaning here. Give a column or a number.")


def _describe_unknown_function(name: str) -> str:
    import difflib

    names_by_key = {known.lower(): known for known in _ALL_FUNCTIONS}
    close_matches = difflib.get_close_matches(name.lower(), names_by_key, 1, 0.4)
    suggestion = f" Did you mean {names_by_key[close_matches[0]]}?" if close_matches else ""
    functions = format_list(_ALL_FUNCTIONS, len(_ALL_FUNCTIONS))
    return f"there is no function {quote(name)}.{suggestion} The functions are {functions}."
