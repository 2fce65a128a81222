"""The rows that sum others up: totals, subtotals and statistics, wherever they stand.

A label alone is not enough, since Total is also a company, Average a grade and Max a name. Such a row must also look
unlike the data, or its numbers must add up. Numbers that add up too well for chance need no label, in any language.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.data.tables.levels import level_key
from gradcore.data.tables.table import Column, Table
from gradcore.data.tables.words import by_stem, fold

_TOTAL = (
    r"(?:grand|sub|sous|zwischen|teil|del|tussen|eind)?[- ]?"
    r"(?:totals?|totale|totali|totaal|totalt|totaux|sum|summe|summa|suma|soma|somme|somma|ergebnis|result|résultat)"
    r"|(?:ins)?gesamt(?:summe|ergebnis|betrag)?|razem|ogółem|celkem|součet|toplam|összesen|yhteensä|i alt|jumlah|σύνολο"
    r"|итого?|всего|сумма|разом|всього|[合小总總総][计計]|总和|汇总|集計|합계|소계|총계|المجموع|الإجمالي|कुल|tổng cộng"
)
_STATISTIC = (
    r"average|avg|mean|median[ae]?|médiane|mittelwert|durchschnitt|moyenne|m[eé]dia|promedio|gemiddelde?|średnia|průměr"
    r"|ortalama|среднее|медиана|平均[值値]?|中位数|中央値|평균|st(?:d|andard)?\.? ?dev(?:iation)?|std|variance|varianz"
    r"|standardabweichung|écart[- ]type|desviación estándar|m[ií]nim(?:um|o)|m[aá]xim(?:um|o)"
)
#: Also names and codes.
_DOUBTFUL = r"min|max|lowest|highest|count|anzahl|sd|range|mode|all"
_LABEL = re.compile(rf"(?<![a-zà-ÿа-я])(?:(?P<total>{_TOTAL})|{_STATISTIC}|(?P<doubtful>{_DOUBTFUL}))(?![a-zà-ÿа-я])")
_FILLER = re.compile(
    r"\b(?:of|for|all|overall|general|général|geral|generale|complessivo|genel|общий|de|für)\b|\(.*\)|[\W_]"
)
#: The columns whose sums are checked, and the most rows in a group and in a footer.
_COLUMNS, _GROUP_ROWS, _FOOTER_ROWS = 8, 1 << 16, 15
#: The digits that must agree before a row is taken for a sum. A label counts as all, and an odd look as half.
_PROOF = 8


class _Labels(NamedTuple):
    """By row."""

    #: It has a label.
    any: HostArray
    #: The label is a word for a sum, joins a word to a level as `Lyon Total` does, or may well be a name.
    total: HostArray
    compound: HostArray
    doubtful: HostArray


class _Looks:
    """How each row differs from the data around it."""

    def __init__(self, table: Table, known: Sequence[set[str]]) -> None:
        columns, count = table.columns, len(table)
        names = {_FILLER.sub("", fold(column.name)) for column in columns}
        each = [_labels(column, levels, names) for column, levels in zip(columns, known, strict=True)]
        self.labels = _Labels(*np.logical_or.reduce(each))
        self.numeric = [column for column in columns if column.is_mostly_numbers]
        #: How many words it has besides a label, and whether one stands where numbers belong.
        self.words, self.misplaced = np.zeros(count, np.int16), np.zeros(count, bool)
        #: It has a blank where most rows have a value, and one where nearly all have.
        self.gappy, lacking = np.zeros(count, bool), np.zeros(count, bool)
        #: It has a word of its own where most rows have a word that repeats.
        self.singular = np.zeros(count, bool)
        plain = ~self.labels.any | self.labels.any.all()
        for column, own in zip(columns, each, strict=True):
            blank, worded = column.is_blank[column.codes], column.is_word[column.codes]
            self.words += worded & ~own.any
            self.misplaced |= worded & column.is_mostly_numbers
            self.gappy |= blank & (blank.mean() < 0.5)
            alone = worded & (np.bincount(column.codes)[column.codes] == 1)
            self.singular |= alone & (alone.mean() < 0.5)
            lacking |= blank & (blank[plain].mean() <= 0.05)
        is_merged = np.sum([own.any for own in each], axis=0) > 1
        self.odd = self.misplaced | lacking | is_merged
        #: It follows an empty row, and it is in a few last rows that only an empty row divides from the table.
        self.apart = np.diff(table.row_numbers, prepend=table.row_numbers[0]) > 1
        self.footer = np.logical_or.accumulate(self.apart)
        self.footer &= self.footer.sum() <= min(_FOOTER_ROWS, count / 2)
        #: It has a label that is not one of its column's levels, as one that stands on many ordinary rows is.
        self.labelled = self.labels.any.copy()
        for column, own in zip(columns, each, strict=True):
            if own.any.any():
                votes = np.bincount(column.codes, np.where(self.odd | self.footer, -1, 1))
                self.labelled &= ~(own.any & (votes[column.codes] > 1))
        #: It is like any other, and holds a level from training.
        self.trusted = ~self.odd & ~self.gappy & ~self.labels.any & _holds_a_level(columns, known)

    def summaries(self) -> HostArray:
        """The rows that a label and their look give away, whatever their numbers."""
        labels, bare = self.labels, self.labelled & (self.words == 0)
        ends = np.arange(len(bare)) == len(bare) - 1
        stands_out = self.odd | self.apart | self.footer
        sure = np.where(labels.doubtful, stands_out & (_beside(bare) | self.footer), stands_out | (ends & labels.total))
        return np.asarray((bare & sure) | (self.labelled & labels.compound & self.odd))

    def with_neighbours(self, found: HostArray) -> HostArray:
        """Min and Max stand next to other statistics, and so do those whose labels are in a language not listed."""
        kin = (self.labelled & (self.words == 0)) | (self.misplaced & (self.words == 1))
        kin |= self.footer & self.singular & (self.words == 1) & ~self.trusted
        for _ in range(_FOOTER_ROWS if found.any() else 0):
            found = found | (kin & _beside(found))
        return np.asarray(found | (np.logical_or.accumulate(found & self.footer) & (self.words <= 1) & ~self.trusted))


def _beside(rows: HostArray) -> HostArray:
    return np.asarray(np.r_[rows[1:], False] | np.r_[False, rows[:-1]])


def summary_rows(table: Table, known: Sequence[set[str]]) -> HostArray:
    """`known` are each column's levels in training. None of them is a label."""
    looks = _Looks(table, known)
    found, unusual = looks.summaries(), looks.odd | looks.gappy | looks.singular
    if looks.numeric:
        numbers = np.stack([_numbers(column) for column in looks.numeric[-_COLUMNS:]], axis=1)
        hints = np.select([looks.trusted, looks.labels.total, unusual], [-np.inf, _PROOF, _PROOF / 2])
        # A total stands below its group or above it.
        for direction in (1, -1):
            rows = np.flatnonzero(~found)[::direction]
            found[rows[_sums(numbers[rows], hints[rows])]] = True
        suspects = (looks.labelled | unusual | looks.footer) & (looks.words <= 1) & ~looks.trusted
        found |= _statistics(numbers, found, suspects, looks.labelled)
    return looks.with_neighbours(found)


def _labels(column: Column, known: set[str], names: set[str]) -> _Labels:
    kinds = np.zeros((4, len(column.values)), bool)
    places = np.flatnonzero(column.is_word)
    places = places[by_stem(column.values[places], lambda stem: len(stem) <= 80 and bool(_LABEL.search(stem.lower())))]
    texts = zip(places.tolist(), column.values[places].tolist(), strict=True)
    labelled = [(at, text.lower()) for at, text in texts if len(text) <= 80]
    levels = {_FILLER.sub("", fold(text)) for text in column.values.tolist()} if labelled else set()
    for place, text in labelled:
        *_, label = _LABEL.finditer(text)
        rest = _FILLER.sub("", fold(text[: label.start()] + text[label.end() :]))
        # A column's name only says what is summed up, as in `Average price`.
        alone = not _FILLER.sub("", _LABEL.sub("", text)) or rest in names or text.endswith(":")
        if (alone or rest in levels) and level_key(text) not in known:
            kinds[:, place] = True, bool(label["total"]), not alone, bool(label["doubtful"])
    return _Labels(*(kinds[:, column.codes] if labelled else np.zeros((4, len(column.codes)), bool)))


def _holds_a_level(columns: Sequence[Column], known: Sequence[set[str]]) -> HostArray:
    found = np.zeros(len(columns[0].codes), bool)
    for column, levels in zip(columns, known, strict=True):
        if levels:
            found |= np.array([level_key(text) in levels for text in column.values.tolist()])[column.codes]
    return found


def _numbers(column: Column) -> HostArray:
    """Sums hold whichever mark is the decimal one, unless 972 stands beside 1.046. Those are thousands."""
    point, comma, _ = numerals = column.numerals
    prefers_comma = numerals.marks == {","} if numerals.marks else np.abs(comma) > np.abs(point)
    return np.asarray(np.where(np.isnan(point) | (prefers_comma & ~np.isnan(comma)), comma, point)[column.codes])


def _digits(numbers: HostArray) -> HostArray:
    """How many significant digits each has, up to the four that are compared."""
    scaled = np.abs(numbers) / 10 ** np.floor(np.log10(np.abs(numbers)))
    return np.asarray(1 + sum(np.abs(scaled - np.round(scaled, places)) > 1e-9 for places in range(3)))


def _agree(numbers: HostArray, results: HostArray, hints: HostArray, tolerance: HostArray | float) -> HostArray:
    """The rows in which most of the numbers are the results, too exactly for chance."""
    equal = (np.abs(numbers - results) <= tolerance * np.abs(numbers)) & (numbers != 0)
    found = equal.any(axis=-1) & (2 * equal.sum(axis=-1) >= (np.abs(numbers) > 0).sum(axis=-1))
    found[found] = (_digits(numbers[found]) * equal[found]).sum(axis=-1) + hints[found] >= _PROOF
    return np.asarray(found)


@np.errstate(all="ignore")
def _sums(numbers: HostArray, hints: HostArray) -> list[int]:
    """The rows that hold the sums of the group above them, or of several groups together."""
    # By columns, since NumPy is slow along short rows.
    values, found, start = np.nan_to_num(np.asfortranarray(numbers)), list[int](), 0
    tolerance = np.where(hints >= _PROOF, 5e-3, 1e-4)[:, None]
    groups: list[HostArray] = []
    while (end := _end_of_group(values, hints, tolerance, start, bool(groups))) is not None:
        groups.append(values[start:end].sum(axis=0))
        found.append(end)
        start = end + 1
        if start < len(values) and hints[start] > 0:
            together = np.cumsum(groups[:-1000:-1], axis=0)
            while (
                start < len(values)
                and _agree(
                    np.broadcast_to(values[start], together.shape),
                    together,
                    np.full(len(together), hints[start]),
                    tolerance[start],
                ).any()
            ):
                found.append(start)
                start += 1
    # The last row is where a total is expected, so that it needs less proof.
    if len(values) > 5 and start < len(values):
        terms = np.delete(values[:-1], found, axis=0) if found else values[:-1]
        telling = ((terms != 0).sum(axis=0) >= 5) & (np.abs(values[-1]) > np.abs(terms).max(axis=0))
        if _agree(values[-1:], np.where(telling, terms.sum(axis=0), np.nan), hints[-1:] + _PROOF * 3 / 4, 1e-4)[0]:
            found.append(len(values) - 1)
    return found


def _end_of_group(values: HostArray, hints: HostArray, tolerance: HostArray, start: int, follows: bool) -> int | None:
    """The first row that sums those from `start` on. Most groups are short, so the search widens by steps."""
    for size in (64, 2048, _GROUP_ROWS):
        terms, rows = values[start : start + size][: len(values) - start - 1], slice(start + 1, start + size + 1)
        if not len(terms):
            return None
        fewest = np.select([hints[rows] >= _PROOF, hints[rows] > 0], [1, 2], 3)
        # A group of one is only a repeated row, unless the repeat looks odd and stands among other groups.
        is_repeat = ((values[start + 1] == terms[0]) | (values[start + 1] == 0)).all()
        fewest[0] = 1 if is_repeat and hints[start + 1] >= _PROOF / (1 + follows) else 2
        # Terms that cancel out can come to anything.
        telling = np.abs(values[rows]) >= np.maximum.accumulate(np.abs(terms)) / 2
        telling &= np.cumsum(terms != 0, axis=0) >= fewest[:, None]
        sums = np.where(telling, np.cumsum(terms, axis=0), np.nan)
        if (agree := _agree(values[rows], sums, hints[rows], tolerance[rows])).any():
            return start + 1 + int(agree.argmax())
    return None


@np.errstate(all="ignore")
def _statistics(numbers: HostArray, found: HostArray, suspects: HostArray, labelled: HostArray) -> HostArray:
    """The rows at either end that hold the mean, the median or the deviation of the rest."""
    data = np.flatnonzero(~found & ~suspects)
    statistics = np.zeros(len(found), bool)
    if len(data) < 5:
        return statistics
    edges = np.r_[: data[0], data[-1] + 1 : len(found)]
    if not 0 < len(edges) <= 2 * _FOOTER_ROWS:
        return statistics
    inner = numbers[data[0] : data[-1] + 1][~found[data[0] : data[-1] + 1]]
    with warnings.catch_warnings(action="ignore"):
        results = [np.nanmean(inner, axis=0), np.nanmedian(inner, axis=0), np.nanstd(inner, axis=0, ddof=1)]
    hints = np.where(labelled[edges], _PROOF * 3 / 4, _PROOF / 4)
    for result in results:
        statistics[edges] |= _agree(numbers[edges], result, hints, np.where(labelled[edges], 5e-3, 1e-3)[:, None])
    return statistics
