"""API keys that start with their vendor's prefix, and webhook addresses that are themselves the secret."""

import re
from collections.abc import Iterator

from spangate.ingest.redact.patterns import Pattern

_ALNUM, _HEX, _WORD, _BASE64 = "[A-Za-z0-9]", "[0-9a-fA-F]", "[A-Za-z0-9_-]", "[A-Za-z0-9+/]"
_DOTTED = "[A-Za-z0-9_.=-]"
# The prefixes, the alphabet of what follows, and its least length. The length keeps ordinary names out.
_KEYS = (
    ("sk-|gl(?:pat|cbt|dt|ffct|ft|imt|agent|oas|ptt|rt|soat)-|GR1348941|sq0(?:atp|csp)-|ya29\\.", _WORD, 20),
    ("[sr]k_(?:live|test|prod)_|sm_[aps]at_", _ALNUM, 16),
    ("(?:whsec|gsk|hf|npm|gh[pousr]|api_org|lin_api|ntn|pnu|rdme|glsa|r8|jina|sbp|secret)_", _ALNUM, 30),
    ("(?:tvly(?:-dev|-prod)?|pplx|csk|ico|p8e)-", _ALNUM, 30),
    ("(?:github_pat|lsv2|pcsk|sgp|fo1|duffel_test|duffel_live)_|AIza|(?:nvapi|HRKU|fio-u|tk-us)-|sha256~", _WORD, 30),
    ("xox[abeoprs]-|xoxe\\.xox[bp]-|xapp-[0-9]-", "[A-Za-z0-9-]", 10),
    ("xai-|AKCp|cmVmd|EZ[AT]K|EAA[AMC]|CLOJARS_|dp\\.(?:pt|st|sa|ct)\\.", _ALNUM, 40),
    ("A[KS]IA|A3T[A-Z0-9]|ABIA|ACCA", "[A-Z0-9]", 16),
    ("LTAI", _ALNUM, 20),
    ("AGE-SECRET-KEY-1|API-", "[A-Z0-9]", 26),
    ("dapi|SK|(?:do[opr]_v1|shp(?:at|ca|pa|ss)|shippo_live|shippo_test|rubygems|sntryu|e2b)_", _HEX, 32),
    ("(?:fc|pul|xkeysib|s-s4t2ud|s-s4t2af|FLWSECK|FLWSECK_TEST)-", _HEX, 32),
    ("PMAK-", _HEX, 24),
    ("ABSK|bedrock-api-key-|ops_eyJ|sntrys_|glc_|eyJrIjoi|fm(?:1a|1r|2)_", _BASE64, 32),
    ("pscale_(?:tkn|oauth|pw)_|hv[sb]\\.|dt0c01\\.|pypi-AgE", _DOTTED, 32),
    ("SG\\.", _DOTTED, 60),
)
# Keys with no plain prefix, each by a short mark that it holds. Long repeats would make the screen ten times slower.
_MARKED = {
    r"\.atlasv1\.": rf"{_ALNUM}{{14}}\.atlasv1\.{_WORD}{{32}}",  # Terraform
    r"[0-9]:AA": rf"(?:bot)?[0-9]{{8,10}}:AA{_WORD}{{33}}",  # Telegram
    r"[0-9]Q~": r"[A-Za-z0-9_~.]{3}[0-9]Q~[A-Za-z0-9_~.-]{31,34}",  # Microsoft Entra
    r"\.[0-9a-f]{10}": rf"pat{_ALNUM}{{14}}\.{_HEX}{{64}}",  # Airtable
    r"A3-[A-Z0-9]{6}-": r"A3-[A-Z0-9]{6}-[A-Z0-9-]{29}",  # 1Password
}
_WEBHOOKS = (
    r"hooks\.slack(?:-gov)?\.com/(?:services|workflows|triggers|commands|actions)/"
    r"|discord(?:app)?\.com/api/(?:v[0-9]+/)?webhooks/|\.webhook\.office\.com/webhookb2/|hooks\.zapier\.com/hooks/catch/"
)

SUSPECT = "|".join(f"(?:{prefixes}){alphabet}{{4}}" for prefixes, alphabet, _ in _KEYS)
SUSPECT = "|".join([SUSPECT, *_MARKED, _WEBHOOKS.replace("/", r"(?:\\*/|%2[fF])")])

# Compiled on first use, since every command imports this.
_ANY_KEY = "|".join(f"(?:{prefixes}){alphabet}{{{length},}}+" for prefixes, alphabet, length in _KEYS)
_KEY = rf"(?<![A-Za-z0-9])(?:{'|'.join([_ANY_KEY, *_MARKED.values()])}){_WORD}*+"
_WEBHOOK = re.compile(rf"(?:{_WEBHOOKS})([A-Za-z0-9_@/+-]{{12,}}+)")


def find(text: str) -> Iterator[tuple[int, int]]:
    if Pattern(SUSPECT).occurs_in(text):
        # A full stop after a key ends the sentence.
        yield from ((key.start(), key.start() + len(key[0].rstrip("."))) for key in re.finditer(_KEY, text))
        yield from (match.span(1) for match in _WEBHOOK.finditer(text))
