"""Between logs and other libraries' objects: networkx's graphs, and PyTorch Geometric's `TemporalData`."""

import importlib
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data.log import EventLog

SIDES = ("source", "target")
OPTIONAL_COLUMNS = ("count", "type", "duration", "weight")
SECOND = 10**9  # raw


def _optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f"This needs {package}, which is optional. Run: pip install {package}") from error


def to_networkx(log: EventLog, events: pd.DataFrame, aggregate: bool) -> Any:
    networkx, risk = _optional("networkx"), log.risk
    kinds = {True: (networkx.Graph, networkx.DiGraph), False: (networkx.MultiGraph, networkx.MultiDiGraph)}
    graph = kinds[bool(aggregate)][risk.directed]()
    for label, side in zip(risk.labels.tolist(), risk.side.tolist(), strict=True):
        graph.add_nodes_from([((SIDES[side], label), {"bipartite": side}) if risk.bipartite else (label, {})])
    if aggregate:
        by_dyad = events.groupby(list(SIDES), sort=False)
        summed = by_dyad[[name for name in ("count", "duration", "weight") if name in events]].sum()
        events = summed.assign(events=by_dyad["time"].nunique()).reset_index()
    for edge in events.to_dict("records"):
        ends = [(side, edge.pop(side)) if risk.bipartite else edge.pop(side) for side in SIDES]
        graph.add_edge(*ends, **edge)
    return graph


def from_networkx(graph: Any) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A frame of the edges, and the options of `from_frame` that the graph settles."""
    if not isinstance(graph, _optional("networkx").Graph):
        raise TypeError(f"Expected a networkx graph, not {type(graph).__name__}.")
    side = dict(graph.nodes(data="bipartite"))
    bipartite = set(side.values()) == {0, 1}
    is_tagged = bipartite and all(isinstance(node, tuple) and node[:-1] == (SIDES[side[node]],) for node in graph)
    label = {node: node[1] if is_tagged else node for node in graph}
    rows = []
    for u, v, attributes in graph.edges(data=True):
        if bipartite and not graph.is_directed() and side[u]:
            u, v = v, u
        if bipartite and (side[u], side[v]) != (0, 1):
            raise ValueError(
                f"The edge from {u!r} to {v!r} does not run from side 0 to side 1. Correct it, or remove the nodes' "
                "attribute 'bipartite'."
            )
        rows.append({**attributes, "source": label[u], "target": label[v]})
    frame = pd.DataFrame(rows)
    nodes = [[label[node] for node in graph if not bipartite or side[node] == own] for own in (0, 1)]
    options = {"directed": graph.is_directed(), "bipartite": bipartite, "nodes": nodes if bipartite else nodes[0]}
    return frame, options | {name: name for name in OPTIONAL_COLUMNS if name in frame}


def to_temporal_data(log: EventLog, event: np.ndarray, kind: np.ndarray | None, count: np.ndarray) -> Any:
    """For rows that are each of this event and this type, with this count."""
    import torch

    def in_seconds(raw: np.ndarray) -> np.ndarray:
        if not log.axis.is_datetime:
            return raw
        return raw / SECOND if (raw % SECOND).any() else raw // SECOND

    columns = {"src": log.source[event], "dst": log.target[event], "t": in_seconds(log.time[event]), "count": count}
    message = [np.empty((len(event), 0))]
    if kind is not None:
        columns["event_type"] = kind
        message.append(np.eye(len(log.types))[kind])
    if log.duration is not None:
        columns["duration"] = in_seconds(log.duration[event])
    if log.weight is not None:
        columns["weight"] = log.weight[event]
    message += [columns[name] for name in ("duration", "weight") if name in columns]
    columns["msg"] = np.column_stack(message).astype(np.float32)
    return _optional("torch_geometric.data").TemporalData(**{name: torch.tensor(x) for name, x in columns.items()})


def from_temporal_data(data: Any, labels: Any, types: Any) -> tuple[pd.DataFrame, dict[str, Any]]:
    """As `from_networkx`."""
    if not isinstance(data, _optional("torch_geometric.data").TemporalData):
        raise TypeError(f"Expected a TemporalData, not {type(data).__name__}.")
    roles = {"src": "source", "dst": "target", "t": "time", "event_type": "type"}
    tensors = {roles.get(name, name): data[name] for name in data.keys()}  # noqa: SIM118  (it iterates over events)
    frame = pd.DataFrame({name: x.detach().cpu().numpy() for name, x in tensors.items() if getattr(x, "ndim", 0) == 1})
    for column, names, option in (("source", labels, "labels"), ("target", labels, "labels"), ("type", types, "types")):
        if names is not None and column in frame:
            if not frame[column].between(0, len(names) - 1).all():
                raise ValueError(f"{option}= has {len(names)} entries, too few for the number {frame[column].max()}.")
            frame[column] = pd.Index(names, tupleize_cols=False)[frame[column]].infer_objects()
    return frame, {name: name for name in OPTIONAL_COLUMNS if name in frame}
