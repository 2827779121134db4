"""The recipe's `offset` section, which configures the coordinate model."""

from pydantic import Field

from taxi_eta_train.runtime.settings import ConfigSection, PositiveFloat, PositiveInt


class CoordinateConfig(ConfigSection):
    least_trips: PositiveInt = 1_000_000  # with fewer that have points, the shipped model is reused
    rows: PositiveInt = 4_000_000  # the maximum number of real trips
    miles: PositiveInt = 50  # from Times Square; a point further out is refused
    synthetic_trips: PositiveInt = 3_000_000  # labelled by their fastest path
    min_mph: PositiveFloat = 7  # over a few blocks, where real trips are mostly round trips
    d_grid: PositiveInt = 16
    d_hidden: PositiveInt = 128
    n_terms: int = Field(
        default=8, ge=2, le=168
    )  # the weekly mean, then terms that vary by the hour
    teachers: PositiveInt = 2
    teacher_epochs: PositiveInt = 4
    student_epochs: PositiveInt = 9
    batch_size: PositiveInt = 8192
    learning_rate: PositiveFloat = 0.012
