"""A prediction split into named contributions, and the reasons that are picked from them."""

from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from app.core.data.batches import Batch
from app.core.errors import InvalidError
from app.core.model.explain import Explaining
from app.core.model.predict import Predicting
from app.core.table import Floats, Ints
from app.serving.footprint import Cost
from app.serving.json_text import object_maker
from app.serving.rows import Rows

MAX_REASONS = 100


class Explanation:
    """One way to split a model's linear predictor: by feature, or by effect.

    Its arrays have the shape (classes × names × rows). A regression and a model of two classes
    have a single entry for the classes, which for the latter is the log odds of the positive one.
    """

    def __init__(self, source: Predicting | Explaining, names: list[str], cost: Cost) -> None:
        self._source = source
        self.names = names
        self.cost = cost
        self._classes = source.predictor.response.label_names
        self._make_object = object_maker(names)
        # Only effects can be reasons, so the baseline and the offset are left out.
        self._effects = slice(1, len(names) - bool(source.predictor.response.offset))
        self.effect_names = names[self._effects]
        self.reason_bytes = max(map(len, names)) + len('"",')
        self._effects_of_one = None
        if isinstance(source, Explaining) and len(self._classes) <= 2:
            self._effects_of_one = source.of_one

    def contributions(self, rows: Rows, some: slice) -> Floats:
        found = self._source.contributions(Batch(rows.frame, some), some.stop - some.start)
        classes = len(self._classes) if len(self._classes) > 2 else 1
        if found.shape[:2] == (classes, len(self.names)):
            return found
        # A missing intercept counts as 0, and so does a first class that has no coefficients.
        padded = np.zeros((classes, len(self.names), found.shape[2]))
        padded[-len(found) :, -found.shape[1] :] = found
        return padded

    def as_objects(self, rows: Rows, some: slice) -> list[object]:
        """The contributions as `/predict` answers them."""
        found = self.contributions(rows, some)
        if not np.isfinite(found).all():
            row, place = np.argwhere(~np.isfinite(found).all(axis=0).T)[0]
            detail = f"In row {some.start + row}, {self.names[place]} contributes no finite value."
            raise InvalidError("non_finite_feature", detail)
        make = self._make_object
        if len(found) == 1:
            return [make(*row) for row in found[0].T.tolist()]
        return [
            {name: make(*values) for name, values in zip(self._classes, row, strict=True)}
            for row in found.transpose(2, 0, 1).tolist()
        ]

    def reasons(self, contributions: Floats, predicted: Floats | Ints, most: int) -> Ints:
        """Each row's largest positive effects, as places in `effect_names`, padded with −1."""
        raised = self._raised_by_effect(contributions, predicted)
        order = np.argsort(np.negative(raised.T, order="C"), axis=1, kind="stable")[:, :most]
        counts = np.count_nonzero(raised > 0, axis=0)
        return np.where(np.arange(order.shape[1]) < counts[:, None], order, -1)

    def named_reasons(
        self, rows: Rows, predicted: Floats | Ints, most: int, some: slice
    ) -> list[Any]:
        """The reasons as `/predict` answers them. Those of a batch are one piece of JSON text."""
        if rows.size == 1 and self._effects_of_one:
            raised = self._effects_of_one(rows.first)
            order = sorted(range(len(raised)), key=raised.__getitem__, reverse=True)
            return [[self.effect_names[place] for place in order[:most] if raised[place] > 0]]
        places = self.reasons(self.contributions(rows, some), predicted[some], most)
        # Joining pieces of text in numpy is several times quicker than encoding a list a row.
        first, later = self._json_pieces
        ends = np.full((len(places), 1), b"],[")
        pieces = np.hstack([first.take(places[:, :1]), later.take(places[:, 1:]), ends])
        return [msgspec.Raw(b"[" + pieces.tobytes().translate(None, b"\0")[:-2])]

    @cached_property
    def _json_pieces(self) -> list[NDArray[np.bytes_]]:
        """The names as JSON, without and with a leading comma. The last piece is for no name."""
        names = [*map(msgspec.json.encode, self.effect_names)]
        return [np.array([*(comma + name for name in names), b""]) for comma in (b"", b",")]

    def _raised_by_effect(self, contributions: Floats, predicted: Floats | Ints) -> Floats:
        """How far each effect raises each row's prediction: (effects × rows).

        With more than two classes, it is how far the effect raises the predicted class's score
        above the mean score of all classes, which does not depend on the reference class.
        """
        effects = contributions[:, self._effects]
        if len(effects) == 1:
            return np.asarray(effects[0])
        chosen = np.take_along_axis(effects, predicted.astype(np.intp)[None, None], axis=0)
        return np.asarray(chosen[0] - effects.mean(axis=0))
