"""The stack machine that turns statistics into a formula's regressors, and bounds those while the statistics decay."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pyro_gsurv.kernels.compiling import helper
from pyro_gsurv.kernels.current.codes import Op
from pyro_gsurv.kernels.references import by_reference


@by_reference
class Machine(NamedTuple):
    """A compiled formula, with its own room to work in."""

    readings: np.ndarray  # of READING
    decays: np.ndarray  # of each reading, which between jumps is multiplied by exp(-decay * elapsed)
    steps: np.ndarray  # of STEP
    values: np.ndarray  # of the readings
    stack: np.ndarray  # (depth, 2)
    regressors: np.ndarray


@helper
def _apply(op: int, a: float, b: float) -> float:
    if op == Op.LOG1P:
        return np.log1p(a) if a else 0.0
    if op == Op.MULTIPLY:
        return a * b
    if op == Op.ADD:
        return a + b
    if op == Op.SUBTRACT:
        return a - b
    if op == Op.DIVIDE:
        return a / b
    if op == Op.LOG:
        return np.log(a)
    if op == Op.SQRT:
        return np.sqrt(a)
    if op == Op.EXP:
        return math.exp(a)
    if op == Op.ABS:
        return abs(a)
    if op == Op.POWER:
        return a**b
    if math.isnan(a) or math.isnan(b):  # the rest would hide it
        return np.nan
    if op == Op.MIN:
        return min(a, b)
    if op == Op.MAX:
        return max(a, b)
    if op == Op.LESS:
        return np.float64(a < b)
    return np.float64(a <= b if op == Op.AT_MOST else a == b)


@helper
def run(machine: Machine, out: np.ndarray) -> None:
    """From the machine's `values` to the regressors."""
    stack, top = machine.stack, -1
    for step in machine.steps:
        if step.op == Op.STORE:
            out[step.index] = stack[top, 0]
            top -= 1
        elif step.operands:
            top -= step.operands - 1
            stack[top, 0] = _apply(step.op, stack[top, 0], stack[top + 1, 0])
        else:
            top += 1
            stack[top, 0] = machine.values[step.index] if step.op == Op.READ else step.constant


@helper
def most(machine: Machine, effects: np.ndarray, ahead: float) -> float:
    """A bound on ``effects @ regressors`` from now until `ahead` later, by interval arithmetic.

    Every operation is monotone in each operand on either side of 0, so its extremes lie at the ends or at 0.
    """
    stack, top, bound = machine.stack, -1, 0.0
    for step in machine.steps:
        if step.op == Op.STORE:
            effect = effects[step.index]
            bound += max(effect * stack[top, 0], effect * stack[top, 1]) if effect else 0.0
            top -= 1
        elif step.operands:
            second, top = top, top - step.operands + 1
            low, high = np.inf, -np.inf
            for a in (stack[top, 0], stack[top, 1], min(max(0.0, stack[top, 0]), stack[top, 1])):
                for b in (stack[second, 0], stack[second, 1], min(max(0.0, stack[second, 0]), stack[second, 1])):
                    value = _apply(step.op, a, b)
                    if math.isnan(value) or (step.op == Op.DIVIDE and not b):
                        return np.inf
                    low, high = min(low, value), max(high, value)
                    if step.operands == 1:
                        break
            stack[top, 0], stack[top, 1] = low, high
        else:
            top += 1
            now = later = machine.values[step.index] if step.op == Op.READ else step.constant
            if step.op == Op.READ and machine.decays[step.index]:
                later *= math.exp(-machine.decays[step.index] * ahead)
            stack[top, 0], stack[top, 1] = min(now, later), max(now, later)
    return bound
