"""Recognises credentials by the name that they are stored under, and by their shape."""

import functools
import re

MASK = "[redacted]"

_NAME = re.compile(
    r"(?:^|_)(?:pass(?:word|wd|phrase)|pwd|secrets?|token|authorization|cookies?|credentials?|apikeys?|dsn"
    r"|(?:api|access|secret|private|signing|encryption|license|subscription)_keys?|connection_string)$"
)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+")
_BARE_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
_WORDS = re.compile(r"(?:[A-Z]?[a-z]{1,15}+|[A-Z]{1,15}+(?![a-z])|[\s_.,?!'-]|[^\x00-\x7f])*+")
_KEYWORD = r"(?i:api[_-]?key|access[_-]?key|token|secret|passw(?:or)?d|pwd|signature|credential|authorization)"

# Each pattern runs only if its needle is present, which is far cheaper than a regex scan.
# Group 1, if any, is the context to keep.
_SHAPES = tuple(
    (needle, re.compile(pattern, re.ASCII))
    for needle, pattern in (
        ("PRIVATE KEY", r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?:[^-]|-(?!----END))*+(?:-----END [A-Z ]{0,40}-----)?"),
        # Not the end of "task-", "risk-" or "desk-", nor a run of plain words.
        ("sk-", r"(?<![aeiouAEIOU])sk-(?=[a-z-]{0,64}[A-Z0-9]|[a-z-]{0,16}[a-z]{20})[\w-]{16,}"),
        ("k_", r"[sr]k_(?:live|test)_\w{16,}|gsk_[A-Za-z0-9]{32,}"),
        ("IA", r"(?:AKIA|ASIA)[A-Z0-9]{16}"),
        ("_", r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{22,}|hf_[A-Za-z0-9]{30,}|lsv2_(?:pt|sk)_\w{20,}"),
        ("-", r"(?:glpat|tvly|pplx)-[\w-]{20,}|xox[abeprs]-[\w-]{10,}|xai-[A-Za-z0-9]{32,}"),
        ("AIza", r"AIza[\w-]{30,}"),
        ("eyJ", r"eyJ[\w-]{8,512}+\.[\w-]{8,}+(?:\.[\w-]*)?"),
        ("earer ", r"([Bb]earer )(?=[a-z]{0,64}[A-Z0-9._~+/-][\w.~+/-])[\w.~+/-]{16,}=*"),
        ("Basic ", r"(Authorization: Basic )[A-Za-z0-9+/]{8,}=*"),
        ("://", r"(://[^\s/:@]{0,256}:)[^\s/]{1,512}(?=@)"),
        ("=", rf"""((?:{_KEYWORD}|[?&](?:key|sig|auth))=['"]?)[^\s&;,"')]{{6,}}"""),
        ('":', rf'({_KEYWORD}\\?": ?\\?")[^"\\]+'),
        ("':", rf"({_KEYWORD}': ?')[^']+"),
    )
)
_SHORTEST = 10
# Most text has none of these hints. Each begins with one literal character, which is the quickest thing to scan for.
_HINTS = tuple(
    (hint[0], re.compile(hint).search)
    for hint in (
        r"-(?:(?<=[ktyxiabeprs]-)(?:(?<=sk-)|(?<=glpat-)|(?<=tvly-)|(?<=pplx-)|(?<=xai-)|(?<=xox.-))|----BEGIN)",
        r"_(?:(?<=k_)|(?<=gh._)|(?<=github_)|(?<=hf_)|(?<=lsv2_))",
        r"A(?:KIA|SIA|Iza)",
        r"J(?<=eyJ)",
        r"B(?:earer|asic) ",
        r""":(?://|(?<=["']:)| bearer )""",
        r"=",
    )
)


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    return bool(_NAME.search(_WORD_BREAK.sub("_", name[-64:]).strip("_").lower()))


def is_secret_pair(name: str, value: str) -> bool:
    """Whether two neighbouring texts are a secret's name and its value. Words and names are no secrets."""
    return bool(_BARE_NAME.fullmatch(name) and is_secret_name(name) and not _WORDS.fullmatch(value[:256]))


def scrub(text: str) -> str:
    """The text with anything shaped like a credential masked."""
    if len(text) >= _SHORTEST:
        for character, search in _HINTS:
            if character in text and search(text):
                return _mask(text)
    return text


def _mask(text: str) -> str:
    for needle, pattern in _SHAPES:
        if needle in text:
            text = pattern.sub(rf"\1{MASK}" if pattern.groups else MASK, text)
    return text
