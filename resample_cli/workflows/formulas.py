"""Turn --formula into a column request, and the dataset into the response, predictors and design matrix specs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from resample_cli import limits
from resample_cli.columns import Column
from resample_cli.engine.design_matrix.formula.builder import DesignBuilder, FormulaPredictors, count_designs
from resample_cli.engine.design_matrix.formula.expansion import TermExpansion
from resample_cli.engine.design_matrix.formula.expressions import InverseTransform, invert_expression, list_column_names
from resample_cli.engine.design_matrix.formula.parser import Node
from resample_cli.engine.design_matrix.formula.validation import CATEGORICAL_FUNCTIONS, Formula
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.errors import DataError, UsageError, quote
from resample_cli.io.column_selection import ColumnRequest, find_column, normalize_name, split_column_names
from resample_cli.io.dataset import Dataset
from resample_cli.io.frequency_weights import get_frequencies
from resample_cli.io.type_inference import ColumnKind
from resample_cli.option_parsing import reject_if
from resample_cli.reporting.report import Row
from resample_cli.workflows.response import PROPORTION_RESPONSE_ADVICE

_OTHER_COLUMNS = Node("dot", ".")  # stands for the columns that no formula names, until they are read


class FormulaSet:
    """The formulas of one run. The constructor parses them, and checks that they have the same left side."""

    def __init__(self, texts: Sequence[str], exclude: Sequence[str]) -> None:
        self.formulas, self.exclude = [Formula(text) for text in dict.fromkeys(texts)], exclude
        count, remedy = sum(map(count_designs, self.formulas)), "Use fewer or shorter ranges."
        limits.check_limit(
            count, limits.MAX_FORMULAS, "The number of formulas, with their ranges filled in,", remedy, UsageError
        )
        self.designs: list[DesignMatrixSpec] = []
        for formula in self.formulas[1:]:
            if formula.left.rename_columns(_normalize_symbol) != self.left.rename_columns(_normalize_symbol):
                raise formula.left.build_error(
                    f"the left side isn't {quote(self.left.text)}, as in the first formula. "
                    "Errors on different scales can't be compared, so run them apart."
                )

    @property
    def left(self) -> Node:
        """The left side, which all the formulas share."""
        return self.formulas[0].left

    def make_request(
        self, y_kind: ColumnKind, named: dict[str, tuple[str | None, ColumnKind]], weights: str | None
    ) -> ColumnRequest:
        """Return the columns to read. `named` has the column name and kind of the command's other options."""
        name_nodes = [node for formula in self.formulas for node in formula.list_name_nodes()]
        locations = {node.symbol: node.location for node in reversed(name_nodes)}
        used_names = self._list_used_names([_OTHER_COLUMNS])
        response = self._request_response_columns(y_kind, used_names)
        categorical = self._list_categorical_names([*list_column_names(self.left), weights or ""])
        if not any(node.kind == "dot" for formula in self.formulas for node in formula.right.walk()):
            return ColumnRequest(used_names, response | named, categorical=categorical, formula_locations=locations)
        # A column that is only removed from the dot, as in . - id, isn't read, so its missing values drop no row.
        other_nodes = [Node("name", name) for name in locations.keys() - used_names - set(list_column_names(self.left))]
        kept_names = set(self._list_used_names([*other_nodes, _OTHER_COLUMNS]))
        removed_names = sorted(node.symbol for node in other_nodes if node.symbol not in kept_names)
        return ColumnRequest(
            [*used_names, "."],
            response | named,
            categorical=categorical,
            exclude=removed_names,
            formula_locations=locations,
        )

    def _list_used_names(self, dot: Sequence[Node]) -> list[str]:
        """Return the column names in the terms that the right sides keep, if the dot expands to `dot`."""
        names: list[str] = []
        for formula in self.formulas:
            expansion = TermExpansion(formula.right, dot)
            names += [name for node in (*expansion.variables, *expansion.offsets) for name in list_column_names(node)]
        return list(dict.fromkeys(names))

    def _list_categorical_names(self, other_names: Sequence[str]) -> list[str]:
        """Return the names that occur only as C(name). Any other use may need the column's numeric values."""
        categorical_names, used_otherwise = [], set(map(normalize_name, other_names))
        for formula in self.formulas:
            expansion = TermExpansion(formula.right, formula.list_name_nodes())
            for node in (*expansion.variables, *expansion.offsets):
                if node.is_call(*CATEGORICAL_FUNCTIONS) and node.operands[0].kind == "name":
                    categorical_names.append(node.operands[0].symbol)
                else:
                    used_otherwise.update(map(normalize_name, list_column_names(node)))
        return [name for name in categorical_names if normalize_name(name) not in used_otherwise]

    def _request_response_columns(
        self, y_kind: ColumnKind, right_names: Iterable[str]
    ) -> dict[str, tuple[str | None, ColumnKind]]:
        """Return the entries of `ColumnRequest.named` for the columns of the left side.

        The left side may use a predictor, as in I(after - before) ~ before, but not predictors alone.
        """
        left, predictors = self.left, set(right_names)
        names = sorted(list_column_names(left), key=lambda name: name in predictors)
        if names[0] in predictors:
            raise left.build_error(f"{quote(names[0])} is on both sides, so it would predict itself. Take it off one.")
        kind: ColumnKind = y_kind if left.kind == "name" else "numbers"
        if left.is_call(*CATEGORICAL_FUNCTIONS) and left.operands[0].kind == "name":
            kind = "categorical"
        if left.kind == "call" and y_kind == ("numbers" if left.is_call(*CATEGORICAL_FUNCTIONS) else "categorical"):
            actual, expected = ("classes", "numbers") if y_kind == "numbers" else ("numbers", "classes")
            remedy = "Leave out C(), or use a model for classes."
            if actual == "numbers":
                remedy = f"For codes, write C({left.text}). {PROPORTION_RESPONSE_ADVICE}"
            raise left.build_error(f"{quote(left.text)} gives {actual}, and the model predicts {expected}. {remedy}")
        return {f"y {index}" if index else "y": (name, kind) for index, name in enumerate(names)}

    def evaluate(self, dataset: Dataset) -> tuple[Column, Sequence[Column]]:
        """Return the response and the predictors. Also set `designs`, and append to the dataset's warnings."""
        names = dataset.table.names
        index_by_name = {name: index for index, name in enumerate(names)}

        def resolve_name(node: Node) -> str:
            try:
                return node.symbol if node.symbol in index_by_name else names[find_column(names, node.symbol)]
            except DataError as error:
                raise DataError(f"{node.location}: {error}") from None

        for formula in self.formulas:
            # Use the table's spelling, so that two spellings of a name are one variable.
            formula.left, formula.right = (
                formula.left.rename_columns(resolve_name),
                formula.right.rename_columns(resolve_name),
            )
        sources, has_all_rows = _get_response_sources(dataset.named), dataset.backend.is_in_memory
        name = self.left.symbol if self.left.kind == "name" else self.left.text
        y = FormulaPredictors(sources, dataset.locate_row, has_all_rows).compute_column(self.left, name)
        self.y = y._replace(name=name)

        x_names = [column.name for column in dataset.x]
        excluded_names = {names[find_column(names, name)] for name in split_column_names(names, self.exclude)}
        excluded_names |= {column.name for column in dataset.named.values()}
        ordered_names = sorted(x_names, key=lambda name: index_by_name.get(name, len(names)))
        dot = [Node("name", name) for name in ordered_names if name not in excluded_names]
        self.predictors = FormulaPredictors(
            dict(zip(x_names, dataset.x, strict=True)), dataset.locate_row, has_all_rows
        )
        builder = DesignBuilder(self.predictors, dataset.backend, get_frequencies(dataset))
        design_by_parameters = {
            design.parameters: design for formula in self.formulas for design in builder.build_designs(formula, dot)
        }
        self.designs = list(design_by_parameters.values())
        dataset.warnings.extend(dict.fromkeys(builder.warnings))
        reject_if(
            len(self.y.levels) > 2 and any(design.offsets for design in self.designs),
            f"An offset has no meaning with the {len(self.y.levels):,} classes of {quote(name)}. Leave it out.",
        )
        return self.y, self.predictors.columns

    def make_evaluator(self) -> Callable[[Any], list[Column]]:
        """Return a picklable function that repeats `evaluate` on a partition. Call it after `evaluate`."""
        return partial(_evaluate_partition, (self.left, self.y.name), self.predictors.list_expressions())

    @property
    def has_splines(self) -> bool:
        return any(call.is_call("ns", "bs") for formula in self.formulas for call in formula.iter_basis_calls())

    def reject_offsets(self, model: str, allows_offset: bool) -> None:
        """Raise a `UsageError` that names `model` if a design lacks an intercept or has a disallowed offset."""
        for design in self.designs:
            rejects_offset = bool(design.offsets) and not allows_offset
            if rejects_offset or () not in design.get_terms(self.predictors.columns):
                requirement, text = (
                    "take an offset" if rejects_offset else "do without an intercept",
                    design.parameters[0][1],
                )
                raise UsageError(
                    f"{model} can't {requirement}, as {quote(text)} asks. "
                    "Leave that out, or use linear, logistic or poisson."
                )

    def invert_response(self, dataset: Dataset) -> InverseTransform | None:
        """Return the inverse of the left side, if it has one. Call it after `evaluate`."""
        return invert_expression(self.left, _get_response_sources(dataset.named))

    def describe_settings(self) -> Row:
        """Return the report's settings. `scale` is the left side, if it transforms a numeric column."""
        is_computed = self.left.kind == "call" and not self.y.levels
        texts = [formula.text for formula in self.formulas]
        return {"y": self.y.name, "formula": texts, "scale": self.y.name if is_computed else None}


def _normalize_symbol(node: Node) -> str:
    return normalize_name(node.symbol)


def _get_response_sources(named: Mapping[str, Column]) -> dict[str, Column]:
    """Return the columns that the left side uses, by name. Their keys in `named` are "y", "y 1", "y 2" and so on."""
    return {column.name: column for option, column in named.items() if option.split()[0] == "y"}


def _evaluate_partition(
    response: tuple[Node, str], predictors: Sequence[tuple[Node, str]], partition: Any
) -> list[Column]:
    """Return the response and then the predictors of one partition. Each is an expression with its name."""
    y = FormulaPredictors(_get_response_sources(partition.named), partition.locate, has_all_rows=False).compute_column(
        *response
    )
    evaluator = FormulaPredictors({column.name: column for column in partition.x}, partition.locate, has_all_rows=False)
    return [y, *(evaluator.compute_column(*expression) for expression in predictors)]
