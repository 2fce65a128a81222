"""How a trained model does on rows that it has not seen: its scores, and the page `report.html`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.random import Generator
from gradcore.data.samplers import shuffled
from gradcore.training import markup, metrics, report
from gradcore.training.markup import Markup, section, tag
from gradcore.training.metrics import Outcome
from gradcore.training.problem import Data
from gradcore.training.trainer import Trainer

#: How much of each thing the page shows.
_TARGETS, _DOTS, _CLASSES, _COLUMNS, _WORST, _CELLS = 4, 1500, 12, 15, 12, 30
#: The rows that are predicted to weigh all the columns, and the values that are held at a time for that.
_SHUFFLED_ROWS, _SHUFFLED_VALUES = 40_000, 4_000_000
_NAMES = {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "accuracy": "Accuracy", "log_loss": "Log loss"}
_METHODS = {
    "folds": "Each row is predicted by a network that has not seen it.",
    "latest": "The latest rows are predicted by a network that has seen only earlier ones.",
    "validation": "The validation rows were not trained on, but picked the best epoch.",
}


class Review:
    def __init__(self, data: Data, trainer: Trainer) -> None:
        self._data, self._trainer = data, trainer
        self.rows = data.scored or data.validation
        self.outputs = trainer.predict(self.rows.inputs)
        self._outcomes = data.problem.outcomes(self.outputs, self.rows.targets)
        self._sample = shuffled(len(self.rows), Generator().manual_seed(0))
        #: By the rows that they are of.
        self.assessments: dict[str, metrics.Assessment] = {data.scored_on: metrics.assess(self._outcomes, data.parts)}
        if data.test is not None:
            outcomes = data.problem.outcomes(trainer.predict(data.test.inputs), data.test.targets)
            self.assessments["test"] = metrics.assess(outcomes)

    def page(self, source: str, options: Mapping[str, Any]) -> str:
        """`options` are those that differ from the defaults. No folder is named, since the page may be shared."""
        names = ", ".join(outcome.name for outcome in self._outcomes)
        title = (
            f"Predicting {markup.shortened(names)} in {'standard input' if source == '-' else PurePath(source).name}"
        )
        header = tag("header", tag("h1", title), (tag("p", line, class_="warning") for line in self._data.warnings))
        shown = {name: PurePath(value).name if name == "test" else value for name, value in options.items()}
        lines = [*self._data.notes, *(f"Option --{name.replace('_', '-')}: {_plain(x)}" for name, x in shown.items())]
        notes = tag("ul", (tag("li", line.replace(source, PurePath(source).name)) for line in lines))
        return markup.document(
            title,
            tag("div", header, class_="wide"),
            self._scores(),
            *(part for outcome in self._outcomes[:_TARGETS] for part in self._comparisons(outcome)),
            *self._columns(),
            self._curves(),
            *map(self._worst, self._outcomes[:_TARGETS]),
            section("Decisions", "How the data was read and divided.", notes, wide=True),
        )

    def _titled(self, title: str, outcome: Outcome) -> str:
        return f"{title}: {outcome.name}" if len(self._outcomes) > 1 else title

    def _scores(self) -> Markup:
        rows, names = [], list(self.assessments[self._data.scored_on].metrics)
        for kind, (scores, spread, baseline) in self.assessments.items():
            rows.append([report.HEADINGS[kind], *(report.with_spread(scores[name], spread[name]) for name in names)])
            rows.append([report.guess_for(scores), *(report.rounded(round(baseline[name], 12)) for name in names)])
        caption = f"{_METHODS[self._data.scored_on]} There are {len(self.rows):,}. After ± is the standard error."
        return section("Score", caption, markup.table(["", *map(_NAMES.__getitem__, names)], rows, "scores"), wide=True)

    def _comparisons(self, outcome: Outcome) -> Iterator[Markup]:
        if outcome.classes:
            yield section(self._titled("Confusion", outcome), *_confusion(outcome))
            yield section(self._titled("Calibration", outcome), *_calibration(outcome))
            return
        some = outcome.of(self._sample[:_DOTS])
        drawn = markup.chart("actual", "predicted", {"": (some.actual, some.predicted)}, style="dots")
        caption = f"Each dot is one of {len(some.actual):,} rows. A perfect model would put them all on the line."
        yield section(self._titled("Predicted against actual", outcome), caption, drawn)

    def _curves(self) -> Markup:
        history, best = self._trainer.history, self._trainer.best_epoch
        epochs = [record["epoch"] for record in history]
        names = {"loss": "training rows", "val_loss": "unseen rows"}
        series = {label: (epochs, [record[name] for record in history]) for name, label in names.items()}
        caption = f"The loss after each pass over the rows. It was best after epoch {best}."
        return section("Learning", caption, markup.chart("epoch", "loss", series, style="lines", marked=best))

    def _columns(self) -> Iterator[Markup]:
        if not (rises := self.importances()):
            return
        top = sorted(rises.items(), key=lambda item: -item[1])[:_COLUMNS]
        rows = [
            [name, tag("td", tag("span", style=f"width:{65 * max(rise, 0) / (top[0][1] or 1):.1f}%"), f"{rise:+z,.0%}")]
            for name, rise in top
        ]
        error = "log loss" if self._outcomes[0].classes else "RMSE"
        caption = f"How much the {error} rises when one column is shuffled. Columns that say the same hide each other."
        yield section("Which columns matter", caption, markup.table([], rows, "bars"))

    def importances(self) -> dict[str, float]:
        """For each column, the share by which the error rises when it is shuffled."""
        problem, spans = self._data.problem, list(self._data.problem.spans().items())
        if not spans:
            return {}
        rows = self._sample[: np.clip(_SHUFFLED_ROWS // len(spans), 20, 2000)]
        inputs, targets = self.rows.inputs[rows], self.rows.targets[rows]

        def error(outputs: HostArray) -> float:
            scores = problem.metrics(outputs, targets)
            return scores.get("rmse", scores.get("log_loss", 0.0))

        rises: dict[str, float] = {}
        usual, together = error(self.outputs[rows]) or 1e-12, max(_SHUFFLED_VALUES // inputs.size, 1)
        for start in range(0, len(spans), together):
            some = dict(spans[start : start + together])
            copies = np.repeat(inputs[None], len(some), axis=0)
            for copy, span in zip(copies, some.values(), strict=True):
                copy[:, span] = np.roll(inputs[:, span], 1, axis=0)
            outputs = np.split(self._trainer.predict(np.concatenate(copies)), len(some))
            rises |= {name: error(own) / usual - 1 for name, own in zip(some, outputs, strict=True)}
        return rises

    def _worst(self, outcome: Outcome) -> Markup:
        order = np.argsort(-outcome.losses(), kind="stable")
        if outcome.classes:
            order = order[outcome.predicted[order].argmax(axis=1) != outcome.actual[order]]
        worst, title = outcome.of(order := order[:_WORST]), self._titled("Worst mistakes", outcome)
        if not len(order):
            return section(title, "There are none.", wide=True)
        if outcome.classes:
            actual, shares = [outcome.classes[n] for n in worst.actual], np.exp(metrics.log_softmax(worst.predicted))
            predicted = [f"{markup.shortened(outcome.classes[row.argmax()])} ({row.max():.0%})" for row in shares]
        else:
            actual, predicted = (list(map(report.rounded, part)) for part in (worst.actual, worst.predicted))
        cited = dict(list(self._data.cite(order).items())[:_CELLS]) if self._data.cite else {}
        caption = "Such rows often have a wrong label, or are unlike the others."
        if self.rows.inputs.ndim == 4:
            files = cited.get("file", [""] * len(order))
            figures = map(_figure, self.rows.inputs[order], actual, predicted, files)
            return section(title, caption, tag("div", figures, class_="gallery"), wide=True)
        first, *others = cited.items()
        rows = zip(first[1], actual, predicted, *(cells for _, cells in others), strict=True)
        headings = [first[0], "actual", "predicted", *(name for name, _ in others)]
        return section(title, caption, markup.table(headings, rows), wide=True)


def _plain(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _figure(pixels: HostArray, actual: str, predicted: str, file: str) -> Markup:
    lines = (tag("div", line) for line in (tag("b", actual), f"taken for {predicted}", markup.shortened(file)))
    return tag("figure", markup.picture(pixels, actual), tag("figcaption", lines))


def _confusion(outcome: Outcome) -> tuple[str, Markup]:
    counts = np.zeros((len(outcome.classes),) * 2, int)
    np.add.at(counts, (outcome.actual, outcome.predicted.argmax(axis=1)), 1)
    mistakes = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_CLASSES]).tolist()

    def cell(true: int, taken: int) -> Markup:
        share = f"--share:{50 * (counts[true, taken] / max(counts[true].sum(), 1)) ** 0.5:.0f}%"
        return tag("td", f"{counts[true, taken]:,}", class_="right" if true == taken else "count", style=share)

    rows = [[outcome.classes[true], *(cell(true, taken) for taken in shown)] for true in shown]
    caption = "The rows of each true class, by the class that they were taken for."
    caption += f" These are the {len(shown)} classes with the most mistakes." * (len(shown) < len(counts))
    return caption, markup.table(["", *(outcome.classes[taken] for taken in shown)], rows)


def _calibration(outcome: Outcome) -> tuple[str, Markup]:
    shares = np.exp(metrics.log_softmax(outcome.predicted))
    if len(outcome.classes) == 2:
        rarer = int(2 * outcome.actual.sum() <= len(outcome.actual))
        said, came_true, what = shares[:, rarer], outcome.actual == rarer, markup.shortened(outcome.classes[rarer])
    else:
        said, came_true, what = shares.max(axis=1), shares.argmax(axis=1) == outcome.actual, "the likeliest class"
    bins = np.array_split(np.argsort(said, kind="stable"), np.clip(len(said) // 25, 1, 10))
    series = {"": ([said[rows].mean() for rows in bins], [came_true[rows].mean() for rows in bins])}
    caption = f"The probability that was given to {what}, against how often it came true. On the line, the two agree."
    return caption, markup.chart("probability given", "share that came true", series, style="path")
