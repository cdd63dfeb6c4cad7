"""The library's messages, reworded for someone who types flags."""

from __future__ import annotations

import re
from collections.abc import Mapping

_SWITCHES = {
    "dayfirst": ("--dayfirst", "--monthfirst"),
    "header": ("--header", "--no-header"),
    "self_loops": ("--self-loops", "--no-self-loops"),
    "refine": ("--refine", "--no-refine"),
    "directed": ("--directed", "--undirected"),
    "bipartite": ("--bipartite", "--no-bipartite"),
}
_PHRASES = {
    "use check(), which": "use gsurv check, which",
    ' or pass "all", gs.mixing(groups), a function of a network, or a list or dict of these': ' or "all"',
    "Pass the same model as model=.": "Open it in Python, with gs.load(path, model).",
    "; .dt.total_seconds() makes numbers": "",
    "with a larger max_events.": "with a larger max_events=.",
    ", such as fit.network.append(later)": "",
    "Raise the cap.": "Raise max_events=.",
}
# Quoted text comes from the user's file, so it is matched only to be passed over.
_QUOTED = r"""'[^']*'|"[^"]*\""""
_ITEM = rf"{_QUOTED}|-?\d+"
_OPTION = re.compile(rf"(?<![\w=])(?:{_QUOTED})|(?<![\w/\\-])([a-z_]+)=({_ITEM}|\((?:(?:{_ITEM}),? ?)+\)|True|False)?")


def reword(message: str, flags: Mapping[str, str]) -> str:
    """Turn ``time_format='%Y'`` into ``--time-format '%Y'``, on one line.

    `flags` maps each option that has a flag to what follows it: nothing, or the command that takes it.
    """

    def flag(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name not in flags:
            return match[0]
        text = f"--{name.replace('_', '-')}"
        if name in _SWITCHES:
            on, off = _SWITCHES[name]
            text = {"True": on, "False": off}.get(value, f"{on}/{off}")
        elif value and value != "True":  # a tuple repeats the flag
            items = [re.sub(r"^'([\w-]+)'$", r"\1", item) for item in re.findall(_ITEM, value)]
            text = " ".join(f"{text} {item}" for item in items) or text
        return text + flags[name]

    for phrase, replacement in _PHRASES.items():
        message = message.replace(phrase, replacement)
    return _OPTION.sub(flag, " ".join(message.splitlines()))
