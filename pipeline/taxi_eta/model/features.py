"""Model inputs for requests, shared by training, batches and single requests.

Every feature is a column of a lookup table built at training time, so featurizing is one gather
per table. The same code takes arrays for a batch and scalars for one request.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from taxi_eta.bundle.layout import (
    EFFECT_ROLE,
    LOOKUP_ARRAYS,
    TABLES,
    Column,
    IntOrArray,
    get_table_names,
)
from taxi_eta.domain.days import to_calendar_rows
from taxi_eta.system.errors import BadBundle


class Featurizer:
    """Gathers `columns`. If any has the role EFFECT, their sum is appended as the last feature:
    the baseline log duration.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray], columns: Sequence[Column]) -> None:
        """`arrays` holds LINKS and the tables of `columns`, by name.

        Tables are NumPy record arrays, since Polars hangs in a forked worker.
        """
        self._route_types, self._day_classes, self._periods = (
            arrays[name].astype(np.intp) for name in LOOKUP_ARRAYS
        )
        self.n_slots: int = self._periods.shape[1]  # per day
        self._tables = {name: _view_as_matrix(arrays[name]) for name in get_table_names(columns)}
        self._inner_shapes = {name: arrays[name].shape[1:] for name in self._tables}
        stored = [
            (field, name) for name in self._tables for field in arrays[name].dtype.names or ()
        ]
        if stored != [(column.name, column.table) for column in columns]:
            raise BadBundle("the bundle's tables do not hold the columns that it declares")
        self._effect_indices = [
            i for i, column in enumerate(columns) if EFFECT_ROLE in column.roles
        ]

    def __call__(self, pair: IntOrArray, slot: IntOrArray, fleet: IntOrArray) -> np.ndarray:
        """Return [..., feature] for a pair index, a slot counted from day 0 and a fleet index."""
        day = slot // self.n_slots
        indices = {"pair": pair, "fleet": fleet, "slot": slot - day * self.n_slots}
        indices["day"] = to_calendar_rows(day)
        indices["route"] = self._route_types[pair]
        indices["profile"] = self._day_classes[indices["day"]]
        indices["period"] = self._periods[indices["profile"], indices["slot"]]
        blocks: list[np.ndarray] = []
        for name, table in self._tables.items():
            outer_axis, *inner_axes = TABLES[name]
            row = indices[outer_axis]
            for axis, size in zip(inner_axes, self._inner_shapes[name], strict=True):
                row = row * size + indices[axis]
            blocks.append(table.take(row, axis=0))
        if not self._effect_indices:
            return np.concatenate(blocks, axis=-1)
        features = np.concatenate([*blocks, np.zeros_like(blocks[0][..., :1])], axis=-1)
        for index in self._effect_indices:
            features[..., -1] += features[..., index]
        return features


def _view_as_matrix(records: np.ndarray) -> np.ndarray:
    """Return a [record, field] view of a record array whose fields share one dtype."""
    return records.reshape(-1, 1).view(records.dtype[0])
