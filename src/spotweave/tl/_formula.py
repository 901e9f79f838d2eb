"""Reading the formula of a design."""

import logging
import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from spotweave.messages import option

if TYPE_CHECKING:
    from formulaic.parser.types import Term

logger = logging.getLogger(__name__)

# A name in backticks, or a plain one that is not called as a function.
_NAME = re.compile(r"`([^`]+)`|([\w.]+)(?![\w.(])")
_FORM = "Write it as columns of obs joined by +, such as '~ sex + age + treatment'"
_BACKTICKS = "put a name with spaces or signs in backticks, as in `age (weeks)`"


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    return name if name.isidentifier() else f"`{name}`"


def covariate_terms(design: str, columns: Collection[str], condition_key: str) -> dict["Term", list[str]]:
    """The terms of a formula other than the intercept and the condition, each with the columns that it reads."""
    terms = {}
    for term in _parse(design):
        if term.degree == 0:
            continue
        names = _columns_of(term, columns)
        if condition_key not in names:
            terms[term] = names
        elif len(names) > 1:
            raise ValueError(
                f"The design's term {str(term)!r} lets the effect of {condition_key!r} depend on another column, so "
                "there is no one effect to report. Join the columns with +, or test each group's spots apart."
            )
    return terms


def term_matrix(term: "Term", samples: Mapping[str, pd.Series]) -> np.ndarray:
    """The columns that a term adds to a design matrix, shape (samples, columns), centred and of unit length."""
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    try:
        with np.errstate(all="ignore"):
            frame = Formula([term]).get_model_matrix(pd.DataFrame(samples), context={}, na_action="ignore")
        matrix = frame.to_numpy(float)
    except (FormulaicError, TypeError, ValueError) as error:
        raise ValueError(f"The design's term {str(term)!r} cannot be computed: {_first_line(error)}") from None
    if not np.isfinite(matrix).all():
        raise ValueError(f"The design's term {str(term)!r} is not a finite number for every sample. Check its values.")
    # Ages in days beside concentrations in moles would otherwise upset the test of rank, and PyDESeq2's bounds.
    varying = matrix[:, np.ptp(matrix, axis=0) > 0]
    centred = varying - varying.mean(0)
    return centred / np.linalg.norm(centred, axis=0)


def _parse(design: str) -> list["Term"]:
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    if not isinstance(design, str):
        raise TypeError(f"{option('design')} takes a formula, not {design!r}. {_FORM}.")
    try:
        formula = Formula(design)
    except (FormulaicError, SyntaxError) as error:
        problem = "Random effects are not needed: name the column of animals or patients." if "|" in design else ""
        raise ValueError(
            f"The design {design!r} cannot be read. {problem or _first_line(error)} {_FORM}, and {_BACKTICKS}."
        ) from None
    if not isinstance(formula, SimpleFormula):
        raise ValueError(f"The design {design!r} has several parts. {_FORM}, with nothing before the ~.")
    # A formula drops what follows a minus sign, so the column "cell-line" could silently be read as "cell".
    if re.search(r"\w-[^\W\d]", re.sub(r"`[^`]*`|\(.*\)", "", design)):
        raise ValueError(f"The design {design!r} has a minus sign within a name. {_FORM}, and {_BACKTICKS}.")
    return list(formula)


def _columns_of(term: "Term", columns: Collection[str]) -> list[str]:
    names = []
    for factor in term.factors:
        if factor.eval_method.value == "lookup":
            written = [factor.expr]
        else:
            written = [in_backticks or plain for in_backticks, plain in _NAME.findall(factor.expr)]
        found = [name for name in written if name in columns]
        if not found:
            raise KeyError(
                f"The design's term {factor.expr!r} names no column of obs. Choose from {list(columns)}, "
                f"and {_BACKTICKS}."
            )
        names += found
    return list(dict.fromkeys(names))


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
