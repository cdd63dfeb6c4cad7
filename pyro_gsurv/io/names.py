"""What the names in a header say about their columns."""

import re
from typing import Any

from pyro_gsurv.data.column_names import CLOCK_UNITS, LONGEST_NAME, words
from pyro_gsurv.io.content import DATE

# The names of a role that are preferred to any other.
USUAL = {
    "source": {"source", "src", "from", "sender", "caller"},
    "target": {"target", "tgt", "dst", "dest", "destination", "to", "receiver", "recipient", "callee"},
    "time": {"time", "t", "ts", "timestamp", "datetime", "date", "sent", "sentat", "createdat", "unixtime", "unixts"},
}
# Other fields' and languages' words for the two ends.
_END_WORDS = {
    "source": USUAL["source"]
    | {"actor", "author", "origin", "originator", "initiator", "speaker", "talker", "ego", "giver", "donor", "payer"}
    | {"calling", "sending", "follower", "lender", "aggressor", "groomer", "tail"}
    | {"von", "absender", "de", "expéditeur", "expediteur", "remitente", "origen", "mittente", "van", "afzender"},
    "target": USUAL["target"]
    | {"addressee", "reciever", "recv", "rcpt", "listener", "hearer", "alter", "payee", "beneficiary", "called"}
    | {"receiving", "followee", "followed", "borrower", "victim", "groomee", "head"}
    | {"an", "empfänger", "empfaenger", "à", "destinataire", "para", "destinatario", "destino", "aan", "ontvanger"},
}
# Words that name no end by themselves, but speak against taking a column as the other end.
_END_HINTS = {
    "source": {"start", "begin", "departure", "pickup", "sent", "outgoing", "citing", "replier"},
    "target": {"end", "stop", "arrival", "dropoff", "received", "incoming", "cited", "mention", "mentioned"}
    | {"replied", "retweeted", "quoted", "contacted", "tagged"},
}
_NODE_WORDS = {"", "node", "vertex", "actor", "user", "person", "id", "participant", "individual", "agent", "name"}
# Words that say how an end is identified, as in "sender_name" and "Email To".
_QUALIFIERS = (_NODE_WORDS - {"actor"}) | {
    *("email", "mail", "address", "addr", "number", "num", "phone", "account", "username", "screen", "handle"),
    *("label", "code", "key", "idx", "index", "ip", "party", "station", "list", "message", "msg", "header", "x"),
}
_QUALIFIER = f"(?:{'|'.join(filter(None, _QUALIFIERS))})"
_END_NAMES = {
    end: re.compile(rf"{_QUALIFIER}{{0,2}}(?:{'|'.join(words)})s?(?:{_QUALIFIER}(?:e?s)?){{0,3}}")
    for end, words in _END_WORDS.items()
}
_PAIRED_ENDINGS = [("1", "2"), ("a", "b"), ("u", "v"), ("i", "j"), ("u", "i")]  # i is a source only beside j
_ITEMS = {"item", "page", "movie", "product", "song", "track", "article", "subreddit"}
_AMOUNT = re.compile(r"weight|count$|amount|value|rating|duration|size|score|^w$|^n$")
_ELAPSED_WORDS = {"time", "start", "onset", "offset", "elapsed", *CLOCK_UNITS}


def key(name: Any) -> str:
    """Reduce a column name to what identifies it: "From_Node ID" and "from" are the same."""
    letters = re.sub(r"[\W_]+", "", _without_brackets(name).casefold())
    return re.sub(r"(?<=.)(node)?(id)?$", "", letters, count=1)


def _without_brackets(name: Any) -> str:
    return re.sub(r"\(.*\)|\[.*\]", "", str(name)[:LONGEST_NAME])


def names_end(name: Any, end: str) -> bool:
    """Say whether a name is a word for the "source" or the "target", with nothing more than qualifiers."""
    return bool(_END_NAMES[end].fullmatch("".join(words(_without_brackets(name)))))


def mentions_end(name: Any, end: str) -> bool:
    """Say whether any word of a name is one for the "source" or the "target"."""
    return any({word, word.removesuffix("s")} & (_END_WORDS[end] | _END_HINTS[end]) for word in words(name))


def names_copies(name: Any) -> bool:
    """Say whether a name is that of a mail's further recipients."""
    return bool(re.fullmatch(rf"{_QUALIFIER}?b?cc(?:{_QUALIFIER}(?:e?s)?|recipients?)?", key(name)))


def find_pair(names: list[Any]) -> tuple[int, int] | None:
    """Return the positions of the source and the target, if their names say so only together, like u and v."""
    keys = [key(name) for name in names]
    pairs = [(stem + first, stem + second) for first, second in _PAIRED_ENDINGS for stem in sorted(_NODE_WORDS)]
    pairs += [("user", item) for item in sorted(_ITEMS)]
    # 1 and 2 alone are positions, and a and b alone are as often labels.
    found = (pair for pair in pairs if pair[0] not in ("1", "a") and all(keys.count(one) == 1 for one in pair))
    return next(((keys.index(source), keys.index(target)) for source, target in found), None)


def are_user_and_item(source: Any, target: Any) -> bool:
    """Say whether two names are those of a bipartite log's sides."""
    return key(source) == "user" and key(target) in _ITEMS


def names_amount(name: Any) -> bool:
    """Say whether a name is that of a weight, a duration or the like."""
    return bool(_AMOUNT.search(key(name)))


def names_elapsed_time(name: Any) -> bool:
    """Say whether a name could be that of the time since a session began, such as "Start (s)"."""
    found = {word.removesuffix("s") or word for word in words(name)} | {*words(name), key(name)}
    return bool(found & (_ELAPSED_WORDS | USUAL["time"])) and not names_amount(name) and not found & {"stop", "end"}


def names_roles(cells: list[str], given: list[Any]) -> bool:
    """Say whether a row names at least two of the roles, as a header does."""
    cells = [cell for cell in cells if cell]
    known = set().union(*USUAL.values(), [key(name) for name in given if isinstance(name, str)])
    if len(cells) < 3 or any(_is_value(cell) and key(cell) not in known for cell in cells):
        return False
    paired = [cells[i] for i in find_pair(cells) or ()]
    ends = [cell for cell in cells if len(cell) > 3 and (names_end(cell, "source") or names_end(cell, "target"))]
    named = {key(cell) for cell in cells} & known | {key(cell) for cell in paired + ends}
    # Single letters are common labels too, and prose has "from" and "to" in it.
    return len(named) >= 2 and (len(named) >= 3 or len(cells) <= 4 or any(map(_is_role_word, named)))


def _is_value(cell: str) -> bool:
    return cell[0].isdigit() or bool(re.search(DATE, cell[:LONGEST_NAME]))


def _is_role_word(name: str) -> bool:
    return len(name) > 2 and name not in ("from", "time", "date", "sent")
