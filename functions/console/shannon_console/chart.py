"""Spend by day and model, laid out as stacked bars. Positions are percentages of the plot."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

MAX_SERIES = 6
_OTHER_SERIES_NAME = "Other models"
_GRID_STEPS = 4


@dataclass(frozen=True)
class Segment:
    series_index: int
    cost: int
    top: float
    height: float


@dataclass(frozen=True)
class Bar:
    day: date
    total: int
    segments: list[Segment]


@dataclass(frozen=True)
class Chart:
    series: list[tuple[str, int]]  # (name, total cost), highest cost first
    bars: list[Bar]
    grid_values: list[int]  # in descending order
    total: int


def build_chart(daily_costs: Mapping[date, Mapping[str, int]]) -> Chart:
    totals: Counter[str] = Counter()
    for costs in daily_costs.values():
        totals.update(costs)
    top_models = [model for model, _ in totals.most_common(MAX_SERIES - (len(totals) > MAX_SERIES))]
    step = _choose_grid_step(max(sum(costs.values()) for costs in daily_costs.values()))
    return Chart(
        series=[
            (name, cost)
            for name, cost in zip(
                [*top_models, _OTHER_SERIES_NAME],
                _group_costs_by_series(totals, top_models),
                strict=True,
            )
            if cost
        ],
        bars=[
            _build_bar(
                day, _group_costs_by_series(daily_costs[day], top_models), step * _GRID_STEPS
            )
            for day in daily_costs
        ],
        grid_values=[step * line_index for line_index in range(_GRID_STEPS, -1, -1)],
        total=totals.total(),
    )


def _group_costs_by_series(costs: Mapping[str, int], top_models: list[str]) -> list[int]:
    top_costs = [costs.get(model, 0) for model in top_models]
    return [*top_costs, sum(costs.values()) - sum(top_costs)]


def _build_bar(day: date, costs: list[int], axis_max: int) -> Bar:
    segments, cumulative_cost = [], 0
    for series_index, cost in enumerate(costs):
        cumulative_cost += cost
        if cost:
            top, height = 100 - 100 * cumulative_cost / axis_max, 100 * cost / axis_max
            segments.append(Segment(series_index, cost, round(top, 3), round(height, 3)))
    return Bar(day, cumulative_cost, segments)


def _choose_grid_step(max_value: int) -> int:
    """Return the smallest round grid step at which `_GRID_STEPS` steps cover `max_value`."""
    min_step = max(1, -(-max_value // _GRID_STEPS))
    magnitude: int = 10 ** (len(str(min_step)) - 1)
    steps = (magnitude * tenths // 10 for tenths in (10, 15, 20, 25, 30, 40, 50, 75, 100))
    return next(step for step in steps if step >= min_step)
