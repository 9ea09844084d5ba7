"""Solve the linear assignment problem. Importing SciPy's solver would delay the first frame by half a second."""

import numba
import numpy as np
from numpy.typing import NDArray


def best_assignment(gains: NDArray) -> NDArray:
    """Return each row's column, or -1, such that the sum of the chosen (rows, columns) gains is the highest.

    Gains must not be negative. No column is chosen twice, and no gain of 0 is chosen.
    """
    rows = np.flatnonzero(gains.any(axis=1))
    columns = np.flatnonzero(gains.any(axis=0))
    costs = np.zeros((len(rows), max(len(rows), len(columns))))  # with spare columns, so that each row can have one
    costs[:, : len(columns)] = -gains[np.ix_(rows, columns)]
    chosen = _cheapest_columns(costs)
    has_gain = costs[np.arange(len(rows)), chosen] < 0
    matches = np.full(len(gains), -1)
    matches[rows[has_gain]] = columns[chosen[has_gain]]
    return matches


@numba.njit(cache=True, nogil=True)
def _cheapest_columns(costs: NDArray) -> NDArray:
    """Give each row of finite costs a column of its own, by the Hungarian method with shortest augmenting paths."""
    rows, columns = costs.shape
    row_prices = np.zeros(rows)
    column_prices = np.zeros(columns)
    column_of_row = np.full(rows, -1)
    row_of_column = np.full(columns, -1)
    reached_from = np.full(columns, -1)
    for new_row in range(rows):
        # Dijkstra's search leads from the new row to a free column, through columns that are taken and their rows.
        distances = np.full(columns, np.inf)
        is_settled = np.zeros(columns, np.bool_)
        distance = 0.0
        row = new_row
        nearest = -1
        while row >= 0:
            nearest = -1
            for column in range(columns):
                if is_settled[column]:
                    continue
                through_row = distance + costs[row, column] - row_prices[row] - column_prices[column]
                if through_row < distances[column]:
                    distances[column] = through_row
                    reached_from[column] = row
                if nearest >= 0 and distances[column] > distances[nearest]:
                    continue
                is_free = row_of_column[column] < 0  # of equally near columns, a free one ends the search soonest
                if nearest < 0 or distances[column] < distances[nearest] or is_free:
                    nearest = column
            is_settled[nearest] = True
            distance = distances[nearest]
            row = row_of_column[nearest]

        row_prices[new_row] += distance
        for column in range(columns):
            if is_settled[column] and row_of_column[column] >= 0:
                row_prices[row_of_column[column]] += distance - distances[column]
                column_prices[column] -= distance - distances[column]

        column = nearest
        while column >= 0:  # each row on the path moves to the column that it has reached
            row = reached_from[column]
            row_of_column[column] = row
            left_column = column_of_row[row]
            column_of_row[row] = column
            column = left_column
    return column_of_row
