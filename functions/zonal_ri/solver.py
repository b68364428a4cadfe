"""Linear and integer programs, solved by HiGHS."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate, chain
from math import inf

import highspy
import numpy as np
from numpy.typing import NDArray

_PRIMAL_SIMPLEX = 4  # HiGHS's code for it. It is five times as fast as the dual simplex on a large matching
_LEAST_SECONDS = 0.001


@dataclass(frozen=True)
class Solution:
    values: NDArray[np.float64] | None  # [columns] None if nothing feasible was found
    duals: NDArray[np.float64]  # [rows] how the cost changes as each row's bound rises by 1
    cost: float
    bound: float  # no solution costs less
    optimal: bool


class Program:
    """Minimises the cost of columns that are at least 0, within the bounds of each row."""

    def __init__(self) -> None:
        self._lowest: list[float] = []
        self._highest: list[float] = []
        self._costs: list[float] = []
        self._most: list[float] = []
        self._whole: list[bool] = []
        self._entries: list[dict[int, float]] = []

    def row(self, lowest: float = -inf, highest: float = inf) -> int:
        """Adds a constraint, and returns its number."""
        self._lowest.append(lowest)
        self._highest.append(highest)
        return len(self._lowest) - 1

    def column(self, cost: float, entries: dict[int, float], most: float = inf, *, whole: bool = True) -> int:
        """Adds a variable, and returns its number. `entries` has its coefficient in each row."""
        self._costs.append(cost)
        self._most.append(most)
        self._whole.append(whole)
        self._entries.append(entries)
        return len(self._costs) - 1

    def set_coefficient(self, row: int, column: int, value: float) -> None:
        """For a row that was added after the column."""
        self._entries[column][row] = value

    def solve(
        self,
        *,
        relaxed: bool = False,
        seconds: float = inf,
        start: Sequence[float] = (),
        gap: float = 0,
    ) -> Solution:
        """`relaxed` lets every column take fractions. `start` is a known solution to improve on."""
        if not self._costs:
            return self._solve_without_columns()
        integral = not relaxed and any(self._whole)
        highs = _configured(seconds, gap, primal=not integral)
        highs.passModel(self._model(integral))
        if len(start):
            given = highspy.HighsSolution()
            given.col_value = list(start)
            highs.setSolution(given)
        _run(highs)
        return _read_solution(highs, integral)

    def solve_adding_columns(self, add_columns: Callable[[NDArray[np.float64]], None]) -> Solution:
        """Relaxed. `add_columns` is given each optimum's duals, until it adds no column."""
        highs = _configured(inf, 0, primal=True)
        highs.passModel(self._model(integral=False))
        while True:
            known = len(self._costs)
            _run(highs)  # it goes on from its last answer
            solution = _read_solution(highs, integral=False) if known else self._solve_without_columns()
            if solution.optimal:
                add_columns(solution.duals)
            costs, most = self._costs[known:], self._most[known:]
            if not costs:
                return solution
            starts, rows, values = _sparse(self._entries[known:])
            highs.addCols(len(costs), costs, np.zeros(len(costs)), most, len(rows), starts, rows, values)

    def _solve_without_columns(self) -> Solution:
        feasible = all(low <= 0 <= high for low, high in zip(self._lowest, self._highest, strict=True))
        values = np.zeros(0) if feasible else None
        return Solution(values, duals=np.zeros(len(self._lowest)), cost=0, bound=0, optimal=feasible)

    def _model(self, integral: bool) -> highspy.HighsLp:
        model = highspy.HighsLp()
        model.num_col_ = len(self._costs)
        model.col_cost_ = np.array(self._costs, dtype=float)
        model.col_lower_ = [0.0] * len(self._costs)
        model.col_upper_ = self._most
        model.num_row_ = len(self._lowest)
        model.row_lower_ = self._lowest
        model.row_upper_ = self._highest
        model.a_matrix_.start_, model.a_matrix_.index_, model.a_matrix_.value_ = _sparse(self._entries)
        if integral:
            types = highspy.HighsVarType
            model.integrality_ = [types.kInteger if whole else types.kContinuous for whole in self._whole]
        return model


def _sparse(columns: Sequence[dict[int, float]]) -> tuple[list[int], list[int], list[float]]:
    """As HiGHS takes a matrix: where each column starts, and each entry's row and value."""
    starts = [0, *accumulate(map(len, columns))]
    rows = list(chain.from_iterable(columns))
    values = list(chain.from_iterable(entries.values() for entries in columns))
    return starts, rows, values


def _configured(seconds: float, gap: float, *, primal: bool) -> highspy.Highs:
    options: dict[str, float | str] = {
        "output_flag": False,
        "threads": 1,
        "time_limit": max(seconds, _LEAST_SECONDS),
        "mip_rel_gap": float(gap),
    }
    if primal:
        options |= {"solver": "simplex", "simplex_strategy": _PRIMAL_SIMPLEX, "presolve": "off"}
    highs = highspy.Highs()
    for name, value in options.items():
        highs.setOptionValue(name, value)
    return highs


def _read_solution(highs: highspy.Highs, integral: bool) -> Solution:
    found = highs.getSolution()
    info = highs.getInfo()
    optimal = highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    feasible = info.primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible
    if integral:
        bound = info.mip_dual_bound
    elif optimal:
        bound = info.objective_function_value
    else:
        bound = -inf
    return Solution(
        values=np.array(found.col_value) if feasible else None,
        duals=np.array(found.row_dual),
        cost=info.objective_function_value,
        bound=bound,
        optimal=optimal,
    )


def _run(highs: highspy.Highs) -> None:
    """On another thread, because Python acts on Ctrl-C only once the main thread is back from C++."""
    highs.HandleUserInterrupt = True
    with ThreadPoolExecutor(max_workers=1) as worker:
        try:
            worker.submit(highs.run).result()
        except BaseException:
            highs.cancelSolve()
            raise
    highs.HandleUserInterrupt = False  # its callbacks refer back to the solver, and would keep it in memory
