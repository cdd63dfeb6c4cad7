"""What a file says of itself that contradicts the default options. Each check is silent once its option is given."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from pyro_gsurv.data.cells import show
from pyro_gsurv.data.doubts import Doubts, warn
from pyro_gsurv.io import names
from pyro_gsurv.io.content import sample
from pyro_gsurv.io.tables import Table


def check_kind(table: Table, roles: dict[str, list[int]], options: Mapping[str, Any], doubts: Doubts) -> None:
    """Ask if the file marks its events as undirected or bipartite, or some of its rows as no contacts."""
    types = [table.column(i).astype(str) for i, name in enumerate(table.names) if names.key(name).endswith("type")]
    konect = re.match(r"% ?(sym|bip)\b|", table.first_line)
    marked = konect[1] if konect else None
    ends = [roles[end][0] for end in ("source", "target") if end in roles]
    if "directed" not in options and (marked == "sym" or any(_says_undirected(column) for column in types)):
        doubts.add("The file marks events as undirected. Pass directed=False, or directed=True to keep their order.")
    two_kinds = len(ends) == 2 and names.are_user_and_item(*(table.names[i] for i in ends))
    if "bipartite" not in options and (marked == "bip" or two_kinds):
        doubts.add(
            "The header says that sources and targets are two kinds of node. "
            "Pass bipartite=True, or bipartite=False if equal labels are one node."
        )
    if len(ends) == 2 and types and options.get("self_loops") is None and not options.get("bipartite"):
        loops = table.column(ends[0]).astype(str) == table.column(ends[1]).astype(str)
        for column in types:
            _check_declarations(column, loops, doubts)


def warn_of_copies(table: Table, roles: dict[str, list[int]]) -> None:
    """Warn of recipients in a column such as Cc. Studies differ on whether those count."""
    copies = [i for i, name in enumerate(table.names) if names.names_copies(name) and len(sample(table.column(i)))]
    if copies:
        first, *others = (table.title(i) for i in (*roles["target"], *copies))
        warn(
            f"The recipients in {' and '.join(map(show, others))} are not read. Pass target={(first, *others)!r} to "
            f"read them too, or target={first!r} to leave them out."
        )


def _says_undirected(types: pd.Series) -> bool:
    return any(str(value).casefold() == "undirected" for value in types.unique())


def _check_declarations(types: pd.Series, loops: pd.Series, doubts: Doubts) -> None:
    """Ask about types that only self-loops have, as eventnet's rows that add an actor do."""
    only_loops = loops.groupby(types.to_numpy()).agg(["all", "size"])
    declarations = only_loops.index[only_loops["all"] & (only_loops["size"] > 1)].tolist()
    if declarations and not loops.all():
        conditions = tuple(f"{types.name} != {value}" for value in declarations[:5])
        doubts.add(
            f"Every row whose {show(types.name)} is {show(declarations[0])} is a self-loop, and may be no contact. "
            f"Pass where={conditions[0] if len(conditions) == 1 else conditions!r} to leave such rows out, "
            "or self_loops=True to keep them."
        )
