"""Delimited text as instruments, R and spreadsheets write it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from ._files import ReadError, reading, some
from ._thousands import grouped_example

MAX_LINE = 2**24
_SAMPLE_LINES = 30
_MISSING = ["", "NA", "NaN", "nan", "N/A", "n/a", "#N/A"]
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_COMMENT = re.compile(r'\s*("?#|$)')

_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
# pandas writes 7.0 where a column once had a gap, and R writes 100000 as 1e+05.
WHOLE_NUMBER = re.compile(r"\d{1,40}([.,]0)?|\d([.,]\d{1,2})?e\+\d\d")


class TextTable:
    """A table whose layout is taken from its first lines and whose rows are then read strictly, a block at a time.

    Attributes
    ----------
    preamble
        The comment and title lines above the table.
    columns
        The name of each column. It is empty where the file gives none.
    """

    def __init__(self, path: Path, *, optional_header: bool = False, comments: bool = False) -> None:
        self.path = path
        first_lines = _first_lines(path)
        # A comment may hold separators, and would then pass for the header.
        n_comments = len(list(takewhile(_COMMENT.match, first_lines))) if comments else 0
        lines = ["\n"] * n_comments + first_lines[n_comments:]
        self._separator = _separator(lines)
        self._longest = max(map(len, lines))
        with reading(path):
            rows = [[field.strip() for field in row] for row in csv.reader(lines, delimiter=self._separator)]
        start = next((i for i, row in enumerate(rows) if sum(map(bool, row)) > 1), None)
        if start is None:
            raise ReadError(f"{path} holds no table with columns separated by commas, semicolons or tabs.")
        self.preamble = [line.strip() for line in first_lines[:start]]
        header = rows[start]
        headless = optional_header and bool(header[0]) and all(_NUMBER.fullmatch(x) for x in header[1:] if x)
        self._skip = start + (not headless)
        self._sample = [row for row in rows[self._skip :] if any(row)]
        if not self._sample:
            raise ReadError(f"{path} has a header but no rows. Export it again.")
        if headless:
            header = [""] * len(header)
        elif all(len(row) == len(header) + 1 and row[-1] for row in self._sample):
            header = ["", *header]  # R's write.table gives the row names no heading
        self.columns = header
        commas = (x for row in self._sample for x in row if "," in x and _NUMBER.fullmatch(x))
        self._decimal = "," if self._separator != "," and any(commas) else "."

    def text_columns(self) -> list[int]:
        """The columns whose first rows hold text and no number, with or without a unit."""
        return [
            index
            for index, values in enumerate(zip(*self._sample, strict=False))
            if not any(_NUMBER.fullmatch(value.partition(" ")[0]) for value in values) and set(values) - set(_MISSING)
        ]

    def numbering_columns(self) -> list[int]:
        """The columns whose first rows hold whole numbers that all differ."""
        return [
            index
            for index, values in enumerate(zip(*self._sample, strict=False))
            if len(set(values)) == len(values) and all(map(WHOLE_NUMBER.fullmatch, values))
        ]

    def blocks(self, types: dict[int, pa.DataType]) -> Iterator[pa.RecordBatch]:
        """Blocks of rows of the columns at these positions. Each column is named by its position."""
        from pyarrow import csv as arrow_csv

        names = [str(index) for index in range(len(self.columns))]
        options = {
            "read_options": arrow_csv.ReadOptions(
                column_names=names,
                skip_rows=self._skip,
                # Each block costs time for every column, so a wide table takes large ones.
                block_size=int(np.clip(512 * self._longest, 2**22, 4 * MAX_LINE)),
                use_threads=False,
            ),
            "parse_options": arrow_csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
            ),
            "convert_options": arrow_csv.ConvertOptions(
                column_types={names[index]: kind for index, kind in types.items()},
                include_columns=[names[index] for index in types],
                decimal_point=self._decimal,
                null_values=_MISSING,
            ),
        }
        with reading(self.path):
            try:
                yield from arrow_csv.open_csv(self.path, **options)
            except pa.ArrowInvalid as error:
                raise ReadError(f"{self.path}: {self._explain(str(error))}") from error

    def frame(self) -> pd.DataFrame:
        """All columns as text, less the rows and the unnamed columns that are empty."""
        all_text = dict.fromkeys(range(len(self.columns)), pa.string())
        table = pa.Table.from_batches(self.blocks(all_text))
        frame = pd.DataFrame({i: pd.arrays.ArrowExtensionArray(_trim(x)) for i, x in enumerate(table.columns)})
        filled = (frame != "").astype(bool)
        kept = [index for index, name in enumerate(self.columns) if name or filled[index].any()]
        return frame.loc[filled.any(axis=1), kept].set_axis([self.columns[index] for index in kept], axis=1)

    def texts(self, columns: Sequence[int]) -> pd.DataFrame:
        """The columns at these positions as text, less the rows in which all of them are empty."""
        table = pa.Table.from_batches(self.blocks(dict.fromkeys(columns, pa.string())))
        frame = pd.DataFrame({i: _trim(table[str(i)]).to_numpy(zero_copy_only=False) for i in columns})
        return frame[(frame != "").any(axis=1)]

    def numbers(self, column: pd.Series) -> np.ndarray:
        """A column of `frame` as floats, with NaN for whatever is not a number."""
        text = pa.array(column)
        if self._decimal == ",":
            # A point beside decimal commas may group thousands, so such a value must not parse.
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        valid = pc.match_substring_regex(text, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
        return pc.if_else(valid, text, None).cast(pa.float64()).to_numpy(zero_copy_only=False)

    def matrix(self, labels: Sequence[int]) -> tuple[pd.DataFrame, sp.csr_matrix, pd.Index]:
        """The columns at ``labels`` as text, all other named columns as a sparse matrix, and those columns' names."""
        rest = [index for index in range(len(self.columns)) if index not in labels]
        values = [index for index in rest if self.columns[index]]
        if not values:
            raise ReadError(f"{self.path} has no columns of counts.")
        for index in set(rest) - set(values) - {0}:
            if any(any(row[index : index + 1]) for row in self._sample):
                raise ReadError(f"{self.path}: column {index + 1} has no name. The first row must name every column.")
        names = pd.Index([self.columns[index] for index in values])
        texts = []
        blocks = []
        for block in self.blocks(dict.fromkeys(labels, pa.string()) | dict.fromkeys(values, pa.float32())):
            text = pd.DataFrame({i: _trim(block[str(i)]).to_numpy(zero_copy_only=False) for i in labels})
            dense = block.select(range(len(labels), block.num_columns)).to_tensor(null_to_nan=True, row_major=False)
            dense = dense.to_numpy()
            if not np.isfinite(dense).all():
                filled = (text != "").any(axis=1).to_numpy() | ~np.isnan(dense).all(axis=1)
                text = text[filled]
                dense = dense[filled]
                for row, column in np.argwhere(~np.isfinite(dense))[:1]:
                    raise ReadError(
                        f"{self.path}: row {text.iat[row, 0]!r} has no finite number in column {names[column]!r}. "
                        "Write 0 where nothing was counted, or copy the file again if it is cut short."
                    )
            texts.append(text)
            blocks.append(_sparse(dense))
        matrix = sp.vstack(blocks, format="csr")
        if self.may_be_grouped(matrix.data):
            self.check_columns_ungrouped(values)
        return pd.concat(texts, ignore_index=True), matrix, names

    def may_be_grouped(self, values: np.ndarray) -> bool:
        """Whether numbers that were read from this table make it worth reading their text for grouped thousands."""
        if self._separator == ",":
            return False
        fractions = np.abs(values[values != np.round(values)])
        if len(fractions):
            return bool(fractions.min() > 1 and fractions.max() < 1000)
        # 2.000 leaves no fraction. Only spreadsheets write it, and their tables are small enough to read twice.
        return self._separator == ";" or self._decimal == ","

    def grouped_example(self, texts: Iterable[pa.Array]) -> str | None:
        """One of these numbers that may have its thousands grouped, if any."""
        return grouped_example(texts, self._separator, self._decimal)

    def check_ungrouped(self, texts: Iterable[pa.Array]) -> None:
        """Refuse numbers that may have their thousands grouped, which would be read a thousand times too small."""
        if example := self.grouped_example(texts):
            raise ReadError(
                f"{self.path}: {example} may be a fraction or {example.replace(self._decimal, '')}. Save the table "
                "without thousands separators, or with commas between the columns if these are fractions."
            )

    def check_columns_ungrouped(self, columns: Sequence[int]) -> None:
        """`check_ungrouped` for columns that are read from the file again."""
        blocks = self.blocks(dict.fromkeys(columns, pa.string()))
        self.check_ungrouped(pa.concat_arrays(block.columns) for block in blocks)

    def _explain(self, message: str) -> str:
        """Arrow's complaint in the user's terms."""
        if "UTF8" in message:
            return "this is not UTF-8 text. Save it again as 'CSV UTF-8'."
        if match := re.search(r"Row #(\d+): Expected (\d+) columns, got (\d+)", message):
            return (
                f"row {match[1]} has {match[3]} fields where the first has {match[2]}. "
                "The file is cut short, or holds lines that are not part of the table."
            )
        if match := re.search(r"column #(\d+): Row #(\d+): .* invalid value '(.*)'", message):
            return (
                f"row {match[2]} has {some([match[3]])} in column {self.columns[int(match[1])]!r}, where a plain "
                "number belongs. Keep one header row, and write numbers without units or thousands separators."
            )
        return f"this cannot be read as a table ({message[:200]}). Export it again."


def check_names(path: Path, names: pd.Index) -> None:
    """Refuse blank names and rows of totals, which would pass for a gene or a spot."""
    odd = names[names.str.lower().isin(["", "total", "totals", "sum", "grand total"])]
    if len(odd):
        raise ReadError(f"{path} has a row or column named {some(odd[:1])}, which is no gene or spot. Remove it.")
    if not names.is_unique and all(map(_NUMBER.fullmatch, names)):
        raise ReadError(
            f"{path} has numbers that repeat ({some(names)}) where names belong. "
            "Name the spots and the genes in the first row and the first column, each once."
        )


def plain_numbers(names: pd.Index) -> pd.Index:
    """Names with each whole number in its shortest spelling, so that 007, 7.0 and 7 are one name."""
    return pd.Index([_plain_number(name) for name in names], dtype=object)


def _plain_number(name: str) -> str:
    if name.isdigit():
        return name.lstrip("0") or "0"
    if not WHOLE_NUMBER.fullmatch(name):
        return name
    number = Decimal(name.replace(",", "."))
    return str(int(number))


def _first_lines(path: Path) -> list[str]:
    lines: list[str] = []
    with reading(path), io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig") as file:
        while len(lines) < _SAMPLE_LINES and (line := file.readline(MAX_LINE + 1)):
            lines.append(line)
            if len(line) > MAX_LINE:
                raise ReadError(f"{path} has a line of over {MAX_LINE:,} characters. Save data this wide as h5ad.")
    if not any(map(str.strip, lines)):
        raise ReadError(f"{path} is empty. Export it again.")
    return lines


def _separator(lines: list[str]) -> str:
    """The character that splits the most lines alike. Commas lose ties, since they may be decimal marks."""
    # csv.Sniffer took the wrong separator, or none, for 86 of 1,000 tables in the random dialects of the tests.
    bare = [re.sub(r'"[^"]*"', "", line) for line in lines]

    def agreement(separator: str) -> int:
        lines_by_count = Counter(line.count(separator) for line in bare if separator in line)
        return max(lines_by_count.values(), default=0)

    best = max("\t;,", key=agreement)
    with_commas = [word for line in bare for word in line.split() if "," in word]
    if best == "," and all(map(_DECIMAL_COMMA.fullmatch, with_commas)) and agreement(" ") >= agreement(","):
        return " "
    return best if 2 * agreement(best) >= agreement(" ") else " "


def _trim(text: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(text)


def _sparse(dense: np.ndarray) -> sp.csr_matrix:
    """CSR from a column-major array, several times faster than SciPy's own conversion."""
    flat = dense.ravel(order="F")
    where = np.flatnonzero(flat != 0)
    starts = np.searchsorted(where, np.arange(dense.shape[1] + 1) * len(dense))
    return sp.csc_matrix((flat[where], where % max(len(dense), 1), starts), shape=dense.shape).tocsr()
