"""Credentials are withheld in each form that apps hold them in, and what only resembles one stays readable.

Some tests check the private list of secret names itself.
"""

import base64
import collections
import dataclasses
import enum
import json
import types

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

import otel_agents
from otel_agents._values import secret_names
from tests.support.graphs import builder, chain, thread, writes
from tests.support.tracing import Traced

FAKE = "Fake0Fake1Fake2Fake3"
WEAK = "fakeword"


def sent(traced, value):
    chain(a=writes(value=value)).invoke({})
    return traced.rebuilt_state()["value"]


def base64_forms(secret):
    """How it begins in base64, which depends on how many bytes stand before it in its group of three."""
    for before, shared in enumerate((0, 2, 3)):
        data = bytes(before) + secret.encode()
        yield base64.b64encode(data)[shared : len(data) * 4 // 3][:8]


@pytest.mark.parametrize("before", range(6))
def test_the_check_for_leaks_sees_base64_at_any_offset(before):
    encoded = base64.b64encode(b"x" * before + WEAK.encode() + b"!")
    assert any(form in encoded for form in base64_forms(WEAK))


def assert_withheld(traced, *secrets):
    exported = traced.otlp()
    for secret in secrets or (FAKE, WEAK):
        assert secret.encode() not in exported
        for form in base64_forms(secret):
            assert form not in exported


SECRET_NAMES = """MYSQL_PWD dbpassword DB_PASS smtpPass refreshtoken APIKey apikey x-goog-api-key privatekey password1
    new_password_confirmation SecretBinary ANTHROPIC_KEY stripeKey api_key_staging API_KEY_2 token_v2 user_jwt JWT
    aws_secret_access_key SECRET_KEY_BASE spring.datasource.password Proxy-Authorization Set-Cookie auth_header creds
    AccountKey SharedAccessKey Ocp-Apim-Subscription-Key passphrase connectionString password_hash access_tokens
    client-key-data SENTRY_DSN GH_PAT client_assertion seed_phrase MNEMONIC_PHRASE STRIPE_SK""".split()  # noqa: SIM905
POSSIBLE_NAMES = ["ACME_KEY", "api_key_acme", "auth", "pass", "password_for_billing", "TOKEN_EU_WEST", "special_token"]
ORDINARY_NAMES = """sort_key primary_key cache_key CACHE_KEY idempotency_key partitionKey public_key key keys monkey
    keyword max_tokens tokens tokenizer secretary passenger bypass compass author session_id api_key_id secret_name
    SecretArn token_url password_file""".split()  # noqa: SIM905
SETTINGS = {
    "password_policy": "strict",
    "password_min_length": 12,
    "password_reset_url": "https://example.com/reset",
    "token_count": 1200,
    "token_type": "bearer",
    "eos_token": "</s>",
    "token_limit": "8k",
    "token_usage": {"total_tokens": 5},
    "cookie_consent": "granted",
    "api_key_header": "X-Api-Key",
    "auth": "oauth2",
    "boarding_pass": "14C",
    "PWD": "/srv/app",
}
LISTS = [{"name": "cookies", "value": 12}, {"name": "Box of cookies", "value": "sold"}, ["a", "secret", "42"]]
TEXT_FORMS = [
    "{name}={value}",
    "A=1\nexport {name}={value}\nB=2",
    "{name}='{value}'",
    '{name} = "{value}"',
    "[db]\n{name}      = {value}\n",
    "db:\n  {name}: {value}  # rotated\n  port: 1",
    '{{"{name}":"{value}"}}',
    '{{\n  "{name}" : "{value}"\n}}',
    "{{'{name}': '{value}'}}",
    "{{b'{name}': b'{value}'}}",
    "Config({name}='{value}', debug=True)",
    'env["{name}"] = "{value}"',
    "Server=db;{name}={value};Timeout=3",
    "https://example.com/?a=1&{name}={value}#top",
    "run --{name}={value} now",
    "run --{name} {value} now",
    "curl -H '{name}: {value}' example.com",
    '[{{"name": "{name}", "value": "{value}"}}]',
    "env:\n  - name: {name}\n    value: {value}\n",
]
WRAPPINGS = [str, json.dumps, repr, lambda text: json.dumps({"body": json.dumps({"text": text})})]


@pytest.mark.parametrize("name", [*SECRET_NAMES, *POSSIBLE_NAMES])
def test_a_name_is_a_secrets_both_as_a_key_and_in_every_form_of_text(traced, name):
    value = WEAK if name in SECRET_NAMES else FAKE
    texts = [wrap(form.format(name=name, value=value)) for form in TEXT_FORMS for wrap in WRAPPINGS]
    assert [text for text in sent(traced, texts) if value in str(text)] == []
    assert sent(traced, {name: value}) == {name: {"$type": "redacted"}}


@pytest.mark.parametrize("name", ORDINARY_NAMES)
def test_an_ordinary_name_is_readable_whatever_its_value(traced, name):
    texts = [form.format(name=name, value=FAKE) for form in TEXT_FORMS if not (name == "key" and "&" in form)]
    value = [{name: FAKE}, [name, FAKE], {"name": name, "value": FAKE}, *texts]
    assert sent(traced, value) == value


def test_settings_about_secrets_are_readable(traced):
    value = [SETTINGS, json.dumps(SETTINGS), *(f"{k}{sign}{v}" for k, v in SETTINGS.items() for sign in ("=", ": "))]
    assert sent(traced, [*value, *LISTS]) == [*value, *LISTS]


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["", "my_"]),
            st.sampled_from([*secret_names._RUN_ON, *secret_names._WHOLE]),
            st.sampled_from(["", "2", "_10", *(f"_{word}" for word in secret_names._VARIANTS)]),
            st.sampled_from([str, str.upper, lambda n: n.replace("_", "-"), lambda n: n.title().replace("_", "")]),
            st.sampled_from(TEXT_FORMS),
        ),
        min_size=20,
        max_size=20,
    )
)
def test_the_scan_of_text_misses_no_name_in_the_vocabulary(cases):
    names = [(spell(before + word + after), form) for before, word, after, spell, form in cases]
    texts = [form.format(name=name, value="fake#1") for name, form in names]
    assert [text for text in sent(Traced().instrument(), texts) if "fake#1" in str(text)] == []


SCRUBBED = [
    "PASSWORD=«fa;ke&wo)rd!»\nUSER=ada",
    "PASSWORD=«two fake words»\nUSER=ada",
    "PGPASSWORD=«F» psql -h db",
    "password = «two fake words»\nuser = ada",
    "password: «two fake words»\nuser: ada",
    "pin_password: «123456»",
    'password = """«fake\nword»"""\nuser = "ada"',
    '{"password": "«fa\\"ke\\\\»", "user": "ada"}',
    '{"password": «123456», "user": "ada"}',
    '{"api_keys": [«"F", "fakeword"»], "user": "ada"}',
    'api_key: str = "«fakeword»"',
    'Client(api_key=SecretStr("«fakeword»"))',
    "'password' => '«fakeword»',",
    'token := "«fakeword»"',
    "tls:\n  private_key: |\n    «fake\n\n    word»\n  port: 1",
    "- password: >-\n    «fakeword»\n  user: ada",
    "api_keys:\n  «- F\n  - F»\nuser: ada",
    "password:\n  «F»\nuser: ada",
    "login failed for ada, password: «fake#123» (twice)",
    "Your API key: «F»",
    "**Password:** «F»",
    "GET / HTTP/1.1\r\nCookie: «theme=dark; sid=fakeword»\r\nHost: example.com",
    "Set-Cookie: «sid=F; Path=/»",
    'curl -H "Cookie: «a=1; b=fakeword»" example.com',
    "Authorization: Token «F»",
    "Authorization: Basic «fakeword»\nHost: a",
    'curl -H "Authorization: Bearer «fakeword»" example.com',
    "https://example.com/weather?q=Oslo&appid=«F»",
    "https://example.com/a?sessionid=«F»",
    "https://example.com/a?token_appid=«F»",
    "signature==«F»",
    "authorization: basic «ZmFrZTp3b3Jk»",
    'Authorization: Digest «username="ada", response="F"»\nHost: a',
    "sent bearer «F» twice",
    "x-api-key:«F»",
    "[(b'host', b'a'), (b'x-api-key', b'«F»')]",
    'os.environ.setdefault("ACME_KEY", "«F»")',
    "['mysql', '--password', '«fakeword»']",
    "curl -s -u ada:«fakeword» example.com",
    "curl -u «F:» example.com",
    "the password is «F»",
    "PASSWORD ?= «F»",
    "get(url, auth=(«'ada', 'F'»))",
    '{"value": "«fakeword»", "name": "db_password"}',
    '{"secret": {«"data": {"a": "F"}»}, "n": 1}',
    '"password: |\\r\\n  «fakeword»\\r\\nuser: ada"',
    "curl --cookie '«a=1; b=2»' example.com",
    "mysql -u root -p«fakeword» shop",
    "docker login -u ada -p «fakeword»",
    "redis-cli -a «fakeword» ping",
    "ENV ACME_API_KEY «F»",
    "machine example.com login ada password «F»",
    "CREATE USER ada PASSWORD '«F»';",
    "<user>ada</user><password>«fakeword»</password>",
    '<add key="ApiKey" value="«fakeword»"/>',
    "jdbc:postgresql://db/shop?user=ada&password=«fakeword»&ssl=true",
    "jdbc:oracle:thin:ada/«fakeword»@db:1521/shop",
    "Driver={SQL Server};UID=ada;PWD={«fake;word»};",
    "Server=db;User Id=ada;Password=«fake word»;Encrypt=true",
    "host=db password=«fakeword» dbname=shop",
    "host=db password='«fake word»' dbname=shop",
    "Endpoint=sb://bus/;SharedAccessKeyName=root;SharedAccessKey=«F/+=»",
    "ada:«fakeword»@tcp(db:3306)/shop",
    "redis://:«fakeword»@cache:6379/0",
    "amqp://ada:«fa@ke»@queue/",
    "s3://ada:«fake/word»@bucket",
    "https://«F»@example.com/repo.git",
    "https://«F:x-oauth-basic»@example.com/repo.git",
    "https://x-access-token:«F»@example.com/repo.git",
    "https://example.com/a?sv=1&sig=«fake%2Bword»&se=2",
    "https://example.com/a?key=«F»",
    "https://example.com/a?X-Amz-Signature=«F»",
    "https://hooks.slack.com/services/«T0/B0/F»",
    "https://discord.com/api/webhooks/«1/F»",
    "https://api.telegram.org/bot«1:F/getMe»",
    "postgres://ada:«123#fake»@db/shop",
    "PASSWORD=«fake.word»",
    "password: «fake.word»",
    "password = «my_password»",
    "secret_key = «my_fake_key»",
    "PASSWORD=«fake[x]99»",
    "PASSWORD=«fake(word»",
    "PASSWORD=«!fake» psql",
    'if token == "«F»":',
    'api_key = f"«fakeword»"',
    '{"Authorization": "«Bearer fakeword»"}',
    '{"signature": "«F»"}',
    "CREATE USER ada IDENTIFIED BY '«fakeword»';",
    "requirepass «F»",
    "sent token «F» twice",
    "got «GOCSPX-F», then",
    "got «ya29.F», then",
    "naïve \U0001f511 password=«fäkewörd»",
]


@pytest.mark.parametrize("marked", SCRUBBED)
def test_only_the_secret_in_a_text_is_masked(traced, marked):
    before, rest = marked.split("«")
    secret, after = rest.split("»")
    scrubbed = sent(traced, before + secret.replace("F", FAKE) + after)
    assert scrubbed == {"$type": "scrubbed", "text": f"{before}[redacted]{after}"}


@pytest.mark.parametrize(
    "text",
    [
        "Here is the secret: keep it short.",
        "secret: start early",
        "Secret: patience",
        'She knew the secret: "always be kind"',
        "Their secret = good coffee",
        "The secret:\n  practise daily",
        "I forgot my password: please help",
        "Password: must be 8 characters or more",
        "password: required",
        "Authorization: pending review",
        "Authorization: basic training completed",
        "Cookie: oatmeal raisin",
        "https://example.com/game?appid=1234567",
        "Unexpected token: identifier",
        "token: 42, cost per token: $0.002, max_token=4096",
        "Basic understanding of bearer instruments",
        "Use the --password flag, or --token TOKEN, or --password-stdin",
        "mysql -u root -p shop; mkdir -p a/b; docker run -u 1000:1000 -p 80:80 app",
        "ssh://git@example.com/repo.git, https://ada.lovelace@example.com and git@example.com:a/b",
        "http://localhost:8000?to=ada@example.com",
        "postgres://ada:${DB_PASSWORD}@db/shop",
        "arn:aws:secretsmanager:eu-west-1:123456789012:secret:shop/db-a1B2c3",
        "API_KEY=\nTOKEN=${TOKEN}\npassword: '{{ vault }}'\nsecret=<your secret>\nPASSWORD=****",
        "GOOGLE_APPLICATION_CREDENTIALS=/etc/app/creds.json",
        'api_key = os.environ["API_KEY"]\ntoken = get_token()\nconnect(password=password, token=self.token)',
        "def log_in(password: str, token: str | None = None):\n    if password == other:\n        pass",
        "token = other_name\nself.password = password\napi_key = openai_api_key\ntoken = tokens[0]\ntoken: Token",
        "password: Flow | None = None\nlog_in(password=auth[1], api_key=settings.key)\npassword = form.password",
        '{"Authorization": f"Bearer {token}"} or {"Authorization": "Bearer " + token}',
        "permissions:\n  id-token: write\npassword: !Ref DbPassword",
        '{"password": null, "has_token": true, "secret": "", "token": {"type": "string"}}',
        '["password", "user_name", "token", "api_key"]',
        "secret:\n  secretName: tls\n",
        "At 2026-01-01T10:30:00 the ratio was 3:1, see https://example.com/a?key=name",
    ],
)
def test_prose_code_and_placeholders_are_readable(traced, text):
    assert sent(traced, text) == text


@pytest.mark.parametrize(
    "piece",
    [
        "key",
        "key ",
        ":thin:",
        "token=",
        "token: a ",
        'auth="',
        "token:[",
        "secret:\n ",
        "://a:",
        "eyJ",
        " --token",
        "\\",
        "name=value=",
    ],
)
def test_a_long_repetitive_text_is_scrubbed_to_its_end(traced, piece):
    # A quadratic pattern would not get through this within the suite's time limit.
    traced.instrument(max_string_length=10**6)
    sent(traced, piece * (200_000 // len(piece)) + f"\n\nghp_{FAKE}")
    assert_withheld(traced)


def test_a_lone_surrogate_does_not_let_a_secret_through(traced):
    sent(traced, f"\ud800 password={WEAK}")
    assert_withheld(traced)


@dataclasses.dataclass
class Variable:
    name: str
    value: object


class Parameter(BaseModel):
    ParameterKey: str
    ParameterValue: str


class Field(enum.Enum):
    PASSWORD = 1
    SSN = "ssn"


class Settings(dict):
    pass


Header = collections.namedtuple("Header", "key val")
HOLDERS = {
    "bytes key": {b"api_key": FAKE.encode()},
    "secret as a bytes key": {f"ghp_{FAKE}".encode(): 1},
    "enum key": {Field.PASSWORD: WEAK},
    "ordered pair": collections.OrderedDict(name="DB_PASSWORD", value=WEAK),
    "defaultdict pair": collections.defaultdict(str, KEY="token", VALUE=FAKE),
    "subclass pair": Settings(Value=FAKE, Name="/prod/db/password"),
    "bytes pair": {b"name": b"password", b"value": FAKE.encode()},
    "dataclass pair": Variable("API_KEY", [FAKE]),
    "model pair": Parameter(ParameterKey="DbPassword", ParameterValue=WEAK),
    "namedtuple pair": Header("Authorization", f"Custom {FAKE}"),
    "namespace pair": types.SimpleNamespace(header_name="X-Api-Key", header_value=FAKE),
    "secure string": {"Name": "/prod/a", "Type": "SecureString", "Value": WEAK},
    "browser's cookie": {"name": "sid", "value": FAKE, "httpOnly": True},
    "mixed header": [("cookie", FAKE.encode())],
    "header with values": [("X-Api-Key", [FAKE])],
    "flat headers": [b"host", b"a", b"x-api-key", FAKE.encode()],
    "arguments": ["psql", "--password", WEAK, "shop"],
    "curl's arguments": ("curl", "-u", f"ada:{WEAK}"),
    "mysql's arguments": ["mysql", "-u", "root", f"-p{WEAK}", "shop"],
    "typed pair": {"name": "password", "valueString": WEAK},
    "basic auth": {"auth": ("ada", FAKE)},
    "environment": {"HOME": "/root", "ACME_KEY": FAKE, "DATABASE_URL": f"postgres://a:{WEAK}@db"},
    "copy of a listed key": {"note": f"used {FAKE}", "api_keys": [FAKE]},
    "copy of a header's token": {"note": f"used {FAKE}", "Authorization": f"Custom {FAKE}"},
    "read-only mapping": types.MappingProxyType({"name": "password", "value": FAKE, "token": FAKE}),
    "text": f"db:\n  password: {WEAK}",
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_secret_stays_in_on_every_way_out(traced, holder):
    value = HOLDERS[holder]

    def first(state):
        otel_agents.observe("seen", value)
        otel_agents.decision("why", choice=value)
        return Command(update={"log": [value], "metrics": {"deep": [{"er": value}]}}, goto=Send("ask", {"job": value}))

    rule = otel_agents.invariant(lambda run: run.state["value"] != value, name="r", before="first")
    traced.instrument(rule)
    saver = InMemorySaver()
    saver.serde = _Unserialised()
    made = builder([(START, "first")], first=first, ask=lambda job: {"other": interrupt(job)})
    graph, config = made.compile(saver), thread()
    graph.invoke({"value": value}, config, context={"given": value})
    assert traced.verdicts() == [("r", "violated")]
    graph.invoke(Command(resume=[value], update={"log": [value]}), config)
    assert_withheld(traced)


@pytest.mark.parametrize("form", [str, str.encode])
@pytest.mark.parametrize("command", [["mysql", "-u", "root", f"-p{WEAK}"], ["curl", "-u", f"ada:{WEAK}"]])
def test_a_password_among_arguments_is_masked_as_text_and_as_bytes(traced, command, form):
    *others, password = sent(traced, [form(argument) for argument in command])
    assert ["redacted" in str(argument) for argument in (*others, password)] == [False] * len(others) + [True]


class _Unserialised:
    """Keeps checkpoints as objects, so that classes which LangGraph cannot store reach an interrupt too."""

    def dumps_typed(self, value):
        return "object", value

    def loads_typed(self, typed):
        return typed[1]


@pytest.mark.parametrize(
    "make",
    [
        lambda value: {"Name": "db_password", "Value": value},
        lambda value: collections.OrderedDict(name="token", value=value),
        lambda value: Variable("API_KEY", {"parts": [1, value]}),
        lambda value: {b"password": value},
        lambda value: {"api_key_acme": value},
        lambda value: ("x-api-key", value),
        lambda value: ["run", "--token", value],
    ],
)
def test_a_patch_inside_a_value_holds_no_secret(traced, make):
    steps = {f"n{index}": writes(value={"in": [make(value)]}) for index, value in enumerate(["", FAKE, FAKE[::-1]])}
    chain(**steps).invoke({})
    assert "redacted" in json.dumps(traced.rebuilt_state())
    assert_withheld(traced, FAKE, FAKE[::-1])


def test_an_exception_and_a_tools_arguments_hold_no_secret(monkeypatch):
    @tool
    def run(command: str, env: list) -> str:
        """Runs a command."""
        raise OSError(f"failed: {command!r}")

    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    traced = Traced().instrument()
    given = {"command": f"PGPASSWORD={WEAK} psql -h db1", "env": [{"Name": "ACME_KEY", "Value": FAKE}]}
    with pytest.raises(OSError, match=WEAK):
        chain(a=lambda state: run.invoke(given)).invoke({})
    assert b"ACME_KEY" in traced.otlp()
    assert_withheld(traced)


@pytest.mark.parametrize("key", [b"ssn", Field.SSN])
@pytest.mark.parametrize("path", ["value.ssn", "**.ssn", "/value/s?n"])
def test_redact_names_a_key_by_its_text(traced, key, path):
    traced.instrument(redact=[path])
    chain(a=writes(value={key: b"000-00-0002", b"name": "Ada"}, other="is 000-00-0002")).invoke(
        {"value": {key: "000-00-0001", b"name": "Ada"}}
    )
    assert_withheld(traced, "000-00-000")
    assert traced.stored().state["value"][b"name"] == "Ada"
