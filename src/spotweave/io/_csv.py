"""CSV files in which no spreadsheet finds a formula."""

import re
from pathlib import Path

import pandas as pd

# Some spreadsheets also start a cell at a semicolon, a tab or a line break, whatever the quotes say.
_CELL_START = r"(^|[;\t\r\n])"
_FORMULA = r"(?=[\s\"]*[=+\-@])(?![-+]\d+\.?\d*$)"
_UNESCAPED = re.compile(_CELL_START + _FORMULA)
_ESCAPED = re.compile(_CELL_START + "'" + _FORMULA)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table in which text that would be read as a formula has a leading apostrophe."""
    text = table.select_dtypes(exclude=["number", "bool"])
    safe = {name: column.astype(object).map(_as_text, na_action="ignore") for name, column in text.items()}
    table.assign(**safe).rename(columns=_as_text).to_csv(path, index=False, float_format="%.4g")


def unescaped(texts: pd.Index) -> pd.Index:
    """Texts without the apostrophes that `write_csv` adds."""
    return texts.str.replace(_ESCAPED, r"\1", regex=True)


def _as_text(value: object) -> str:
    return _UNESCAPED.sub(r"\1'", str(value))
