"""A statistic, a hazard, a choice and a term as a user would write them, each with a program that fits it."""

import math
from collections import Counter

import pyro
import pyro.distributions as dist
import torch

import pyro_gsurv as gs


def normal(name, mean, sd):
    return pyro.sample(name, dist.Normal(torch.tensor(mean, dtype=torch.float64), sd))


def observe(data, *terms):
    base = gs.ConstantRate(normal("log_base", -3.0, 1.0).exp())
    pyro.sample("events", gs.NetworkProcess([base, *terms], data.context), obs=data.events)


class Unanswered(gs.Statistic):
    """Log of one more than the events u→v since the last v→u, up to 3."""

    label = "unanswered"

    def start(self, risk):
        return Counter()

    def update(self, state, event):
        state[event.target, event.source] = 0
        state[event.source, event.target] += 1

    def value(self, state, source, target, time):
        return math.log1p(min(state[source, target], 3))


def with_statistic(data):
    coefficients = [[normal("level", -1.0, 1.0), normal("effect", 0.0, 1.0)], [-5.0, 0.0]]
    observe(data, gs.PairClock(*[gs.PiecewiseConstant([1.0], coefficients)] * 2, features=[Unanswered()]))


class PowerLaw(gs.Hazard):
    """gain / (1 + t)²."""

    def __init__(self, gain):
        self.gain = gain

    def log_hazard(self, elapsed, x):
        return self.gain.log() - 2 * elapsed.log1p()

    def cumulative(self, elapsed, x):
        return self.gain * elapsed / (1 + elapsed)


def with_hazard(data):
    observe(data, gs.DyadClock(PowerLaw(normal("effect", 0.0, 1.0).exp())))


class Loyal(gs.Choice):
    """A softmax on a statistic of the user's own and a built-in one, as they are now."""

    statistics = (Unanswered(), gs.Feature("reverse_volume", half_life=2.0))

    def __init__(self, effect):
        self.effect = effect

    def log_weight(self, queries):
        return self.effect * queries.statistics.sum(1)


def with_choice(data):
    hazard = gs.PiecewiseConstant([1.0], [[0.0], [-5.0]])
    observe(data, gs.SenderClock(hazard, partners=Loyal(normal("effect", 0.0, 1.0))))


class Echoes(gs.Statistic):
    """The events v→u, each faded by exp(-age)."""

    def update(self, state, event):
        faded = self.value(state, event.target, event.source, event.time)
        state[event.target, event.source] = faded + 1, event.time

    def value(self, state, source, target, time):
        total, since = state.get((source, target), (0.0, time))
        return total * math.exp(since - time)


class Echo(gs.Term):
    """A Hawkes process of answers: every event brings `gain` more, the other way."""

    name = "echo"
    statistics = (Echoes(),)

    def __init__(self, gain):
        self.gain = gain

    def rate(self, queries):
        return self.gain * queries.statistics[:, 0]

    def cumulative(self, queries, ahead):
        return self.rate(queries) * -torch.expm1(-ahead)


def with_term(data):
    observe(data, Echo(normal("effect", 0.0, 1.0).sigmoid()))
