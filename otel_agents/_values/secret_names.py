"""The names that credentials go by. Keys, name/value pairs and assignments in text all use this one vocabulary."""

import enum
import functools
import re
from collections.abc import Iterable

MAX_SECRET_NAME = 96


class Secrecy(enum.IntEnum):
    NONE = 0
    #: Such as `auth` or `api_key_acme`: a secret only if its value looks generated.
    POSSIBLE = 1
    CERTAIN = 2


def _split(words: str) -> tuple[str, ...]:
    return tuple(words.split())


def _compounds(firsts: str, last: str) -> tuple[str, ...]:
    return tuple(f"{first}_{last}" for first in firsts.split())


_KEY_KINDS = "api access secret private signing encryption license subscription"
_KEY_OWNERS = """account admin app application auth client consumer crypto decryption deploy fernet functions hmac
    integration jwt master priv role service shared ssh ssl tls webhook
    anthropic aws azure brave claude cohere datadog deepseek elevenlabs exa fireworks gcp gemini github google groq hf
    huggingface langchain langsmith llm mailgun maps mistral openai open_ai openrouter perplexity pinecone qdrant
    replicate sendgrid serpapi serper slack stripe supabase tavily together twilio voyage weaviate xai"""
_PASSWORD_OWNERS = "admin auth database db email ftp key mail mongo mysql pg postgres proxy redis root smtp ssh user"

# An underscore stands for any break between words, or for none.
# These may be run on to whatever comes before them, as in PGPASSWORD.
_RUN_ON = _split(
    """password passwords passwd pass_phrase passcode pwd secret secrets token credential credentials
    api_key api_keys secret_key access_key private_key connection_string"""
)
# These must start a word: "fortunecookie" is no secret.
_WHOLE = (
    *_split("authorization cookie cookies cookie_jar creds dsn jwt conn_str conn_string jsessionid phpsessid"),
    *_split("basic_auth client_key_data client_assertion requirepass seed_phrase recovery_phrase"),
    *_split("mnemonic_phrase wallet_mnemonic"),
    *_compounds("gh github gitlab", "pat"),
    *_compounds("langfuse openai stripe", "sk"),
    *_compounds("auth authorization cookie", "header"),
    *_compounds(f"{_KEY_KINDS} {_KEY_OWNERS}", "key"),
    *_compounds(_KEY_KINDS, "keys"),
    *_compounds("access api auth bearer oauth refresh", "tokens"),
    *_compounds(_PASSWORD_OWNERS, "pass"),
    *_compounds(_PASSWORD_OWNERS, "pw"),
)
# After a secret's name, these say which one it is or how it is written.
_VARIANTS = _split(
    """again backup base base64 b64 binary confirm confirmation dev development encrypted hash hex json live new old
    pem plain plaintext primary prod production raw repeat sandbox secondary staging str string test value"""
)
# As the last word, these say something about a secret without giving it.
_DESCRIPTIONS = _split(
    "arn at checksum digest file fingerprint id ids model name names path prefix ref sha type uri url uuid version"
)
_AMBIGUOUS = _split("auth authentication bearer pass pw")
_ORDINARY_KEYS = _split(
    """answer blob bucket cache config content dedup dedupe doc document file foreign group hash id idempotency index
    input issue item lock lookup memory message object output partition primary project pub public publishable range
    record routing row s3 shard site sort state storage thread unique"""
)
# A tokenizer's settings, and measures such as `time_to_first_token`.
_ORDINARY_TOKENS = _split("bos cls eos first mask max min pad per sep special stop unk")
#: Names that are credentials only as parameters of a URL.
QUERY_NAMES = ("key", "sig", "signature", "auth", "pass")
#: URL parameters that are credentials if generated: `appid` is a key at OpenWeather, and elsewhere only a number.
QUERY_IDS = ("appid", "sessionid")
#: Names that hold a secret only in some contexts: in a URL's query, or as the `value` beside a secret's name.
CONTEXT_NAMES = ("value", *QUERY_NAMES, *QUERY_IDS)


def _any_of(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(word.replace('_', '_?') for word in words)})"


_SECRET = f"(?:{_any_of(_RUN_ON)}|(?<![a-z]){_any_of(_WHOLE)})"
_CERTAIN = re.compile(rf"{_SECRET}(?:_?{_any_of(_VARIANTS)}){{0,2}}(?:_?v?\d\d?)?$")
_POSSIBLE = re.compile(rf"{_SECRET}\d*_|(?<![a-z]){_any_of(_AMBIGUOUS)}$")
_ORDINARY = re.compile(rf"(?<![a-z])(?:{_any_of(_DESCRIPTIONS)}|{_any_of(_ORDINARY_KEYS)}_key)$")
_USUALLY_ORDINARY = re.compile(rf"(?<![a-z]){_any_of(_ORDINARY_TOKENS)}_token$")
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[^A-Za-z0-9]+")

_NAMES = {*_RUN_ON, *_WHOLE, *_AMBIGUOUS, *CONTEXT_NAMES}
#: A quick first test: each name above contains one of these patterns, and few other names or texts do.
STEMS = sorted(
    name.replace("_", "[_. -]?") for name in _NAMES if not any(other in name for other in _NAMES if other != name)
)
_HAS_STEM = re.compile("|".join(STEMS)).search

_TOKEN = re.compile(r"[A-Za-z0-9+]{12,}")
_DIGITS = re.compile(r"\d+")
_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_WORDS = re.compile(r"(?:[A-Z]?[a-z]{1,15}+(?![a-z])|[A-Z]{1,15}+(?![a-z])|[\s_.,?!'-]|[^\x00-\x7f])*+")
_JUDGED_LENGTH = 256


def snake_case(name: str) -> str:
    return _WORD_BREAK.sub("_", name[-MAX_SECRET_NAME:]).strip("_").lower()


@functools.lru_cache(maxsize=4096)
def secrecy_of(name: str) -> Secrecy:
    if not _HAS_STEM(name[-MAX_SECRET_NAME:].lower()):
        return Secrecy.NONE
    words = snake_case(name)
    if _ORDINARY.search(words):
        return Secrecy.NONE
    if _CERTAIN.search(words):
        return Secrecy.POSSIBLE if _USUALLY_ORDINARY.search(words) else Secrecy.CERTAIN
    is_variable = name.isupper() and words.endswith("_key")
    return Secrecy.POSSIBLE if is_variable or _POSSIBLE.search(words) else Secrecy.NONE


def is_secret_name(name: str) -> bool:
    return secrecy_of(name) is Secrecy.CERTAIN


def is_count_name(name: str) -> bool:
    """Whether a number under this secret's name counts something, as under `input_token`."""
    return "token" in name.lower()


def is_location(name: str, value: str) -> bool:
    """Two common variables hold a path under a secret's name. In ODBC, `PWD` is the password."""
    return name in ("PWD", "OLDPWD", "GOOGLE_APPLICATION_CREDENTIALS") and value.startswith("/")


def looks_generated(text: str) -> bool:
    """Whether the text holds what a machine would make for a key, and a person would not write as a word."""
    text = text[:_JUDGED_LENGTH]
    return any(map(_is_random, _TOKEN.findall(text))) or bool(_UUID.search(text))


def _is_random(run: str) -> bool:
    if run.isdigit():
        return False
    numbers = len(_DIGITS.findall(run))
    return numbers > 1 or (len(run) >= 20 and (numbers == 1 or sum(map(str.isupper, run)) * 3 > len(run)))


def is_only_words(text: str) -> bool:
    return bool(_WORDS.fullmatch(text[:_JUDGED_LENGTH])) and not looks_generated(text)
