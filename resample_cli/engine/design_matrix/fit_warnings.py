"""Warnings about a fit's columns, in a form that merges across splits, and the reasons that a fit can fail."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.backend import Backend
from resample_cli.engine.design_matrix.codings import NewtonBasis
from resample_cli.engine.design_matrix.orthonormal_basis import OrthonormalBasis
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.errors import format_count, format_list, quote

_MAX_OUTLIER_CONDITION = 1e9  # beyond this, even double-double arithmetic can't guarantee 1e-8 with an outlier


@dataclass(frozen=True)
class FitWarning:
    """A warning about one item. Warnings with the same template are reported as one sentence."""

    template: tuple[str, str]  # before and after the list of items
    item: str
    detail: str = field(default="", compare=False)  # follows the item; warnings that differ only here are merged


def group_by_template(warnings: Iterable[FitWarning]) -> list[list[FitWarning]]:
    """Return the distinct `warnings`, in a list for each template."""
    groups: dict[tuple[str, str], list[FitWarning]] = {}
    for warning in dict.fromkeys(warnings):
        groups.setdefault(warning.template, []).append(warning)
    return list(groups.values())


def join_warnings(warnings: Sequence[FitWarning]) -> str:
    """Return one clause for `warnings` that have the same template."""
    before, after = warnings[0].template
    return f"{before}{format_list(warning.item + warning.detail for warning in warnings)}{after}"


def format_warnings(warnings: Iterable[FitWarning]) -> list[str]:
    """Return a sentence for each template among `warnings`."""
    return [f"{clause[:1].upper()}{clause[1:]}." for clause in map(join_warnings, group_by_template(warnings))]


def build_constant_warning(name: str) -> FitWarning:
    """Return the warning that the column `name` is dropped because it is constant."""
    return FitWarning(("the model is fitted without ", ": constant in the training rows"), quote(name))


def build_collinear_warning(name: str) -> FitWarning:
    """Return the warning that the model column `name` is dropped because it is aliased."""
    return FitWarning(("the model is fitted without ", ": collinear with the other predictors"), quote(name))


def find_dropped_columns(basis: OrthonormalBasis) -> list[FitWarning]:
    """Return a warning for each constant, degree-limited or aliased column of `basis`."""
    warnings = []
    features = basis.features
    for key, block in features.blocks.items():
        column, count = features.get_predictor(key.variable), len(block.indices)
        if key.within_level:
            continue
        if not count and (isinstance(block, NewtonBasis) or len(column.levels) == 1):
            warnings.append(build_constant_warning(column.name))
        elif isinstance(block, NewtonBasis) and count < features.span.max_indices[key.variable]:
            template = ("too few distinct values limit the powers of ", "")
            warnings.append(FitWarning(template, f"{quote(column.name)} (to {count})"))
    return warnings + [build_collinear_warning(features.terms[index].name) for index in basis.aliased]


def find_unseen_levels(predictors: Sequence[Column], train: Backend, test_rows: Array) -> list[FitWarning]:
    """Return a warning for each level that occurs in `test_rows` but not in the rows of `train`."""
    template = ("no training row has ", "; such rows are predicted at the training average of that column")
    warnings = []
    for column in predictors:
        if column.levels:
            is_seen = train.count_levels(column) > 0
            codes = column.values[test_rows]
            warnings += [
                FitWarning(template, f"{quote(column.name)} = {quote(column.levels[code])}")
                for code in np.unique(codes[~is_seen[codes]])
            ]
    return warnings


def explain_not_estimable(basis: OrthonormalBasis, design: DesignMatrixSpec) -> str | None:
    """Return why the nested `design` is not estimable from the rows of `basis`, or None if it is."""
    features = basis.features
    if len(features.span.factors) == 1 and not design.coded_factors:
        for key, block in features.blocks.items():
            is_degree_limited = features.span.factors[key.variable].is_degree_limited
            degree = design.degree if is_degree_limited else features.span.max_indices[key.variable]
            if isinstance(block, NewtonBasis) and degree > len(block.indices):
                values = format_count(len(block.indices) + 1, "distinct value")
                name = quote(features.get_predictor(key.variable).name)
                return f"{name} has {values} to fit on, and degree {degree} needs {degree + 1}"
    if not basis.rank:
        return "every model column is 0 in the rows to fit on"
    coefficient_count, row_count = sum(term.degree <= design.degree for term in features.terms), basis.backend.row_count
    if coefficient_count > row_count == basis.get_nested_rank(design):
        return f"{format_count(row_count, 'row')} can't determine {coefficient_count:,} coefficients"
    suspect_terms = (
        features.terms
        if basis.condition_number > _MAX_OUTLIER_CONDITION
        else [features.terms[index] for index in basis.aliased]
    )
    if features.has_outlier_in_interaction(term for term in suspect_terms if term.degree <= design.degree):
        return (
            "an outlier is so extreme that rounding error corrupts the interactions. Take the logarithm of its column"
        )
    if basis.has_imprecise_residuals(basis.get_nested_rank(design)):
        return "the residuals are lost in the rounding of far larger terms. Look for an outlier or a repeated column"
    return None
