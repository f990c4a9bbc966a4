"""Whether two names are probably meant to be the same."""

import re

from rapidfuzz.distance import DamerauLevenshtein

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]+")
# What MCP clients and toolkits put between a server's name and its tool's.
_NAMESPACE = re.compile(r"__|[./:]|(?<=\w)-(?=[^\W_]+_)")
_NEW_VERSION = re.compile(r"(v?\d+|tool|new|async|function|mcp.*|by.+)")
# A letter or two apart, and never a slip.
_OPPOSITES = ({"get", "set"}, {"min", "max"})
# In front of a word, these make another word: `undelete`, `restart`, `decrypt` beside `encrypt`.
_PREFIXES = ("", "un", "de", "re", "en", "in")


def words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def respelt(a: str, b: str) -> bool:
    """The same but for letter case and separators."""
    return "".join(words(a)) == "".join(words(b))


def mistyped(a: str, b: str) -> bool:
    """A letter apart, or two in a long name. Names that differ only in a number, as ids do, are not."""
    own, other = words(a), words(b)
    left, right = "".join(own), "".join(other)
    if re.sub(r"\d", "", left) == re.sub(r"\d", "", right) or _are_opposites(set(own) ^ set(other)):
        return False
    most = min(max(len(left), len(right)) // 4, 2)
    return DamerauLevenshtein.distance(left, right, score_cutoff=most) <= most


def _are_opposites(pair: set[str]) -> bool:
    stems = [{word.removeprefix(prefix) for prefix in _PREFIXES} for word in pair]
    return pair in _OPPOSITES or (len(stems) == 2 and bool(stems[0] & stems[1]))


def reordered(a: str, b: str) -> bool:
    """Verb and noun have changed places, as in `delete_order` and `orders.delete`."""
    own, other = ([word.removesuffix("s") for word in words(name)] for name in (a, b))
    return len(own) > 1 and own != other and other in (own[1:] + own[:1], own[-1:] + own[:-1])


def namespaced(name: str, longer: str) -> bool:
    """`longer` is the name under a server's or a toolkit's, as in `mcp__shop__issue_refund`."""
    return any(respelt(name, longer[found.end() :]) for found in _NAMESPACE.finditer(longer))


def without_namespace(name: str) -> str:
    return _NAMESPACE.split(name)[-1]


def prefix_of(name: str, longer: str) -> str | None:
    """The words in front, if `longer` ends in the name."""
    parts, whole = words(longer), "".join(words(name))
    return next(("_".join(parts[:cut]) for cut in range(1, len(parts)) if "".join(parts[cut:]) == whole), None)


def suffix_of(name: str, longer: str) -> str | None:
    parts, whole = words(longer), "".join(words(name))
    return next(("".join(parts[cut:]) for cut in range(1, len(parts)) if "".join(parts[:cut]) == whole), None)


def new_version(name: str, longer: str) -> bool:
    return bool(_NEW_VERSION.fullmatch(suffix_of(name, longer) or ""))


def similar(a: str, b: str) -> bool:
    """For keys, where any added word may be a renaming, as from `amount` to `amount_usd`."""
    extended = any(find(*pair) for find in (prefix_of, suffix_of) for pair in ((a, b), (b, a)))
    return respelt(a, b) or mistyped(a, b) or extended


def same_service(name: str, other: str) -> bool:
    """`other` may have words behind it, as `support-agent-worker` or `support-agent-eu` has."""
    return respelt(name, other) or mistyped(name, other) or bool(suffix_of(name, other))


def similar_value(a: str, b: str) -> bool:
    """For labels and states, which people also cut short, as from `production` to `prod`."""
    short, long = sorted((a.lower(), b.lower()), key=len)
    return respelt(a, b) or mistyped(a, b) or (len(short) > 3 and long.isalpha() and long.startswith(short))


def similar_tool(named: str, called: str) -> bool:
    """`named` may be a glob. Words in front may be a server's name, but most words behind make another tool."""
    if re.search(r"[*?\[]", named):
        return _nearly_matches(named, called)
    pairs = ((named, called), (called, named))
    extended = any(prefix_of(*pair) or new_version(*pair) for pair in pairs)
    bare = [without_namespace(name) for name in (named, called)]
    swapped = reordered(named, called) or reordered(*bare)
    return extended or swapped or respelt(*bare) or mistyped(*bare)


def _nearly_matches(glob: str, called: str) -> bool:
    stem = max(re.split(r"[*?]|\[.*?\]", glob), key=len)
    if glob.endswith(stem):
        tail = "_".join(words(called)[-len(words(stem)) :])
        return len(stem) > 2 and (respelt(stem, tail) or mistyped(stem, tail))
    size, parts = len(words(stem)), words(called)
    windows = ["_".join(parts[at : at + size]) for at in range(len(parts) - size + 1)]
    first = "_".join(words(without_namespace(called))[:size])
    slips = [first] if glob.startswith(stem) else windows
    return len(stem) > 2 and (any(respelt(stem, each) for each in windows) or any(mistyped(stem, s) for s in slips))
