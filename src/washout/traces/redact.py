"""Masking keys, tokens, e-mail addresses and home-folder names.

The providers' key shapes come from detect-secrets. Only its patterns are used: its scanner can check
a key against the provider over the network. They run on RE2, which is linear in any input and tries
all of them in one pass.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import re2

from washout.records.traces import Trace
from washout.traces.patterns import OPTIONS, PatternSet

SECRET, EMAIL, HOME = "secrets", "e-mail addresses", "home-folder names"
_MASKS = {SECRET: b"[REDACTED]", EMAIL: b"[EMAIL]", HOME: b"user"}

_SECRET_NAME = (
    r"(?:[a-z0-9][_.-]?key|token|secret|credentials?|password|passwd|passphrase|[_.-]pass|[_.-]pwd)"
)
_PASSWORD_NAME = r"(?:password|passwd|passphrase|[_.-]pass|secret)"
_IS = r"""\\?["']?\]?[ \t]*(?::=|=>|[:=])[ \t]*"""
_NAME = r"[\pL\pN_][\pL\pN_.-]*[\pL\pN_]|[\pL\pN]"
# Before a match there is no letter, unless it is the n of a `\n` in nested JSON.
_EDGE = r"(?:^|[^\w]|\\[nrt])"
_SECRET_KEY = re.compile(rf"(?i)(?:{_SECRET_NAME}|authorization)$")
_LOOKAROUND = re.compile(r"\(\?<?[=!][^()]*\)")
_REST_OF_TOKEN = re.compile(rb"[\w-]*")
_PLACEHOLDER = re.compile(
    rb"\[REDACTED|.{0,8}\.\.\.$|[$<{%*]|(?i:none|null|true|false|undefined|str|string)$"
)


def _random_looking(value: bytes) -> bool:
    """Letters and digits interleaved, which names in code seldom are."""
    return len(re.findall(rb"[A-Za-z]\d|\d[A-Za-z]", value)) >= 2 or bool(
        re.search(rb"[A-Za-z].*\d{4}", value)
    )


def _literal(value: bytes) -> bool:
    return not _PLACEHOLDER.match(value)


def _address(value: bytes) -> bool:
    return not re.match(rb"git@|.*@\dx\.|(?:[nrt]|.*[-+])@(?:pytest|app|mock|click|functools|torch)\.", value)


def _person(value: bytes) -> bool:
    return value not in (b"root", b"git", b"Shared", b"Public", b"staff", b"wheel")


@dataclass(frozen=True)
class _Rule:
    kind: str
    pattern: str
    """Its groups are masked. The rest is the context that gives them away."""
    accept: Callable[[bytes], bool] = _literal
    from_library: bool = False


# What detect-secrets lacks: whole private keys, the model providers, named values, and personal data.
_OWN_RULES = [
    _Rule(
        SECRET, r"(-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)-----END [A-Z0-9 ]*KEY[A-Z ]*-----)"
    ),
    _Rule(SECRET, r"(-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?:(?:\s|\\[nr])*[A-Za-z0-9+/=]{16,})+)"),
    _Rule(SECRET, _EDGE + r"(sk-(?:ant|proj|or|svcacct|admin)-[\w-]{16,}|sk-[A-Za-z0-9]{20,}[\w-]*)"),
    _Rule(SECRET, _EDGE + r"(sk-[\w-]{20,})", _random_looking),
    _Rule(
        SECRET,
        _EDGE + r"((?:hf_|gsk_|xai-|r8_|pplx-|whsec_|gh[pousr]_|[sr]k_(?:test|live)_)[A-Za-z0-9]{20,})",
    ),
    _Rule(
        SECRET, _EDGE + r"((?:github_pat_|glpat-|pypi-AgE|AIza|ya29\.|nvapi-|wandb_v1_|xox[a-z]-)[\w-]{20,})"
    ),
    _Rule(SECRET, r"(?i:authorization)" + _IS + r"""\\?["']?(?i:bearer|basic|token) ([\w.~+/=-]{8,})"""),
    _Rule(SECRET, r"(?i:bearer) ([\w.~+/=-]{16,})", _random_looking),
    _Rule(SECRET, r"://[^\s:/@]*:([^\s/@]+)@"),
    _Rule(SECRET, rf"""(?i:{_SECRET_NAME}){_IS}\\?["']?([\w.~+/-]{{12,}}=*)""", _random_looking),
    _Rule(SECRET, rf"""--[a-z-]*{_SECRET_NAME} +["']?([\w.~+/-]{{12,}}=*)""", _random_looking),
    _Rule(SECRET, rf"""(?i:{_PASSWORD_NAME}){_IS}\\?["']([^\s"'\\]{{4,}})\\?["']"""),
    _Rule(SECRET, r"""(?:PASSWORD|PASSWD|_PASS|SECRET|TOKEN|_KEY|--password)=([^\s"'\\`;&]{6,})"""),
    _Rule(
        SECRET, rf"(?im){_PASSWORD_NAME}(?:: |=| is )([^\s\"'\\.()\[]*\d[^\s\"'\\()]*)", lambda v: len(v) > 5
    ),
    _Rule(EMAIL, r"([\pL\pN][\pL\pN_.%+-]*@(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,})", _address),
    _Rule(HOME, rf"(?:{_EDGE}|/mnt/\w|/var|/data|/c|-[A-Z])\\?/(?:home|Users)\\?/({_NAME})", _person),
    _Rule(HOME, rf"(?i:[a-z]:\\+Users\\+)(?:([^\\/\s\"]+ [^\\/\s\"]+)\\|({_NAME}))", _person),
    # Claude Code names a project's folder after its path, with dashes for slashes.
    _Rule(HOME, r"(?:^|[^\w])-(?:home|Users)-([\pL\pN_]+)", _person),
    # The same names as `ls -l` and a shell's prompt print them.
    _Rule(
        HOME, rf"[-dl][-r][-w][-xs][-r][-w][-xs][-r][-w][-xt][@+.]? +\d+ +({_NAME}) +({_NAME}) +\d", _person
    ),
    _Rule(HOME, r"(?m)(?:^|\) )([a-z_][\w.-]*)@[\w-]+:[~/]", _person),
]


class Redactor:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def trace(self, trace: Trace) -> None:
        """In place. Masking twice changes nothing, so turns that branches share are counted once."""
        for turn in trace.turns:
            turn.content, turn.reasoning = self.text(turn.content), self.text(turn.reasoning)
            for call in turn.calls:
                call.name, call.arguments = self.text(call.name), self._value(call.arguments)
        trace.tools = self._value(trace.tools)

    def text(self, text: str) -> str:
        if len(text) < 6:
            return text
        every_rule, rules = _compiled()
        data = text.encode()
        hits = every_rule.matching(data)
        if not hits:
            return text
        for place in hits:
            data = self._masked(data, *rules[place])
        return data.decode(errors="replace")

    def _value(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {self.text(name): self._value(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._value(item, key) for item in value]
        if not isinstance(value, str):
            return value
        if not _names_a_secret(key):
            return self.text(value)
        # Only the argument's name shows what the value is, so the two are read together.
        masked = self.text(f'{key}="{value}"')
        return masked.partition('="')[2].removesuffix('"')

    def _masked(self, data: bytes, rule: _Rule, pattern: Any) -> bytes:
        mask, pieces, position = _MASKS[rule.kind], [], 0
        for match in pattern.finditer(data):
            for start, end in _spans(match, rule, data):
                value = data[start:end]
                if start >= position and value != mask and _literal(value) and rule.accept(value):
                    pieces += [data[position:start], mask]
                    position = end
                    self.counts[rule.kind] += 1
        return b"".join([*pieces, data[position:]])


def _names_a_secret(key: str) -> bool:
    return bool(_SECRET_KEY.search(key[-20:]))


def _spans(match: Any, rule: _Rule, data: bytes) -> Iterator[tuple[int, int]]:
    groups = [match.span(group) for group in range(1, match.re.groups + 1) if match.start(group) >= 0]
    if not rule.from_library:
        yield from groups
        return
    # The library's patterns only detect: a group may be a mere prefix, and a match may stop short.
    start, end = groups[-1] if groups and groups[-1][0] > match.start() else match.span()
    rest = _REST_OF_TOKEN.match(data, end)
    yield start, rest.end() if rest else end


@cache
def _compiled() -> tuple[PatternSet, list[tuple[_Rule, Any]]]:
    rules = [*_OWN_RULES, *_library_rules()]
    rules.sort(key=lambda rule: rule.kind != SECRET)  # `name:password@host` is a secret, not an address.
    every_rule = PatternSet(_trigger(rule.pattern) for rule in rules)
    return every_rule, [(rule, re2.compile(rule.pattern.encode(), OPTIONS)) for rule in rules]


def _trigger(pattern: str) -> str:
    """The set only picks the rules worth running. A gap such as `.{0,100}` multiplies its states and
    makes it ten times slower, so only what comes before one goes in."""
    head = re.split(r"(?:\(\?:)?(?<!\\)\.\{\d+,\d+\}", pattern)[0]
    return head if head.count("(") == head.count(")") else pattern


def _library_rules() -> Iterator[_Rule]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.plugins.base import RegexBasedDetector

    for _, plugin in sorted(get_mapping_from_secret_type_to_class().items()):
        for pattern in plugin().denylist if issubclass(plugin, RegexBasedDetector) else []:
            source = re.sub(r"\s", "", pattern.pattern) if pattern.flags & re.VERBOSE else pattern.pattern
            # RE2 has no look-around. Without it a pattern matches more, never less.
            source = _LOOKAROUND.sub("", source)
            yield _Rule(
                SECRET, f"(?i){source}" if pattern.flags & re.IGNORECASE else source, from_library=True
            )
