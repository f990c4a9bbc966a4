"""What redaction misses and what it hides needlessly, in the strings of recorded runs."""

import json
import random
import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from benchmarks.ingest import RECORDED
from spangate.errors import SpangateError
from spangate.ingest import files
from spangate.ingest.otlp import batch
from spangate.ingest.otlp.schema import SPANS
from spangate.ingest.redact.pseudonyms import PSEUDONYM, Pseudonyms
from spangate.ingest.redact.redactor import Redactor
from spangate.ingest.redact.settings import RedactionSettings
from tests.support import planted

SETTINGS = {"default": {}, "phone_numbers and ibans": {"phone_numbers": True, "ibans": True}}
# Written apart from the redactor's own patterns. They say which values in the recordings are personal.
PERSONAL = {
    "e-mail addresses": r"[\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[a-z]{2,}",
    "phone numbers": r"(?<![\w-])(?:\+\d[\d -]{8,16}\d|\(?\d{3}\)?[ -]\d{3}-\d{4})(?![\w-])",
    "dates of birth": r"(?i)(?:dob|date_of_birth)\W{1,12}(\d{4}-\d\d-\d\d)",
    "street addresses": r"(?i)address1\W{1,12}(\d+ [\w ]+)",
}
_PLANTS = 20
Attribute = tuple[str, str]


def run(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    if not RECORDED.is_dir():
        return
    attributes = sorted(set(_attributes()))
    yield "distinct attributes", f"{len(attributes):,}, {sum(len(text) for _, text in attributes) / 1e6:.0f} MB"
    for name, options in SETTINGS.items():
        redactor = Redactor(RedactionSettings(**options), b"benchmark")
        for case, figures in (*_recorded(redactor, attributes), *_planted(redactor, attributes, scale)):
            yield f"{name}: {case}", figures


def _attributes() -> Iterator[Attribute]:
    for path in sorted(path for path in RECORDED.rglob("*") if re.search(r"otlp|jaeger", path.name)):
        with path.open("rb") as file:
            requests = [each.content for each in files.records(file) if not isinstance(each.content, SpangateError)]
        for table in batch.decode(requests, 0).rows.values():
            for row in table.to_pylist():
                events = [pair for event in row.get("events") or () for pair in event["attributes"] or ()]
                unnamed = [(column, row.get(column)) for column in ("name", "status_message", "body")]
                pairs = (*(row["attributes"] or ()), *(row["resource"] or ()), *events, *unnamed)
                yield from ((name, text) for name, text in pairs if text)


def _redacted(redactor: Redactor, attributes: list[Attribute]) -> list[str]:
    rows = redactor.rows("spans", pa.Table.from_pylist([{"attributes": [pair]} for pair in attributes], SPANS))
    return [text for ((_, text),) in rows["attributes"].to_pylist()]


def _recorded(redactor: Redactor, attributes: list[Attribute]) -> Iterator[tuple[str, str]]:
    """Every hidden value that is not personal is listed, since only a reader can say whether it is a secret."""
    values: dict[str, str] = {}
    pseudonym_of = Pseudonyms.of

    def noting(self: Pseudonyms, value: str) -> str:
        values.setdefault(pseudonym := pseudonym_of(self, value), value)
        return pseudonym

    Pseudonyms.of = noting
    try:
        texts = _redacted(redactor, attributes)
    finally:
        Pseudonyms.of = pseudonym_of
    # A line break that is written out would join its `n` to an address.
    before, after = ("\n".join(each).replace("\\n", "\n") for each in ((text for _, text in attributes), texts))
    others = {values.get(pseudonym, pseudonym) for pseudonym in PSEUDONYM.findall(after)}
    for kind, pattern in PERSONAL.items():
        known = set(re.findall(pattern, before))
        others -= known
        yield kind, f"{len(known & set(re.findall(pattern, after)))} of {len(known)} stay visible"
    yield "other hidden values", f"{len(others)}: {sorted(value[:40] for value in others)}"


def _planted(redactor: Redactor, attributes: list[Attribute], scale: float) -> Iterator[tuple[str, str]]:
    rng = random.Random(1)
    hosts = [pair for pair in attributes if re.search("messages|arguments|result|put.value|content|body", pair[0])]
    cases: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for _ in range(max(1, round(_PLANTS * scale))):
        for kind, templates in {**planted.FOUND, "the documented limits": planted.MISSED}.items():
            cases[kind] += [(template, _secret(kind, rng)) for template in templates]
        for kind, shapes in _shapes(rng).items():
            cases[kind] += [("use <> now", secret) for secret in shapes]
    for kind, secrets in cases.items():
        chosen = zip(rng.choices(hosts, k=len(secrets)), secrets, strict=True)
        texts = [(name, _with(text, way.replace("<>", secret), rng)) for (name, text), (way, secret) in chosen]
        found = zip(secrets, _redacted(redactor, texts), strict=True)
        missed = Counter(way for (way, secret), text in found if secret[-8:] in text)
        yield f"planted, {kind}", f"{missed.total():,} of {len(secrets):,} missed {dict(missed) or ''}"


def _drawn(rng: random.Random, length: int, alphabet: str = string.ascii_letters + string.digits) -> str:
    return "".join(rng.choices(alphabet, k=length))


def _secret(kind: str, rng: random.Random) -> str:
    return _drawn(rng, 8, string.digits) if kind == "a PIN" else _drawn(rng, 20)


def _shapes(rng: random.Random) -> dict[str, list[str]]:
    account, line = _drawn(rng, 18, string.digits), _drawn(rng, 4, string.digits)
    return {
        "a vendor's key": [
            f"SG.{_drawn(rng, 22)}.{_drawn(rng, 43)}",
            *(prefix + _drawn(rng, 36) for prefix in ("tvly-", "tvly-dev-", "sk-", "ghp_", "xoxb-")),
        ],
        "a phone number or IBAN": [
            f"+44 20 7946 {line}",
            f"(415) 555-{line}",
            f"DE{98 - int(account + '131400') % 97:02}{account}",
        ],
    }


def _with(host: Any, addition: str, rng: random.Random) -> Any:
    """The host with the addition on a line of its own in one of its strings, at any depth of JSON within JSON."""
    if isinstance(host, dict | list):
        places = host if isinstance(host, dict) else dict(enumerate(host))
        if not (texts := [place for place, value in places.items() if isinstance(value, str | dict | list)]):
            return [host, addition]
        (place,) = rng.choices(texts, [len(str(places[each])) + 1 for each in texts])
        host[place] = _with(host[place], addition, rng)
        return host
    try:
        document = json.loads(host)
    except ValueError:
        document = None
    if isinstance(document, dict | list):
        return json.dumps(_with(document, addition, rng))
    words = host.split(" ")
    cut = rng.randint(0, len(words))
    return "\n".join((" ".join(words[:cut]), addition, " ".join(words[cut:])))
