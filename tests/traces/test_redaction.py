import random
import string
import time

import pytest
from traces.logs import trace

from washout.records.traces import Call, Turn
from washout.traces.redact import Redactor


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def pem(edge):
    return f"-----{edge} RSA PRIVATE" + " KEY-----"


PLANTED = [
    ("AKIA{}", noise(16, string.ascii_uppercase)),
    ("aws_secret_access_key = {}", noise(40)),
    ("ghp_{}", noise(36)),
    ("github_pat_{}", noise(60)),
    ("sk-ant-api03-{}", noise(80)),
    ("sk-{}", noise(48)),
    ("line\\nhf_{}", noise(34)),
    ("sk_live_{}", noise(60)),
    ("xoxb-1234-5678-{}", noise(24)),
    ("SG." + noise(22) + ".{}", noise(43)),
    ("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{}", noise(43)),
    ("curl -H 'Authorization: Bearer {}'", noise(20)),
    ("postgres://app:{}@db.internal/app", noise(9)),
    ("export DB_PASSWORD={}", "correcthorse"),
    ('{{"api_key": "{}"}}', noise(32)),
    ("password = '{}'", "swordfish"),
    (pem("BEGIN") + "\n{}\n" + pem("END"), noise(64)),
    (pem("BEGIN") + "\n{}\n(cut off)", noise(64)),
    ("Author: <{}@uni.example.org>", "zoë.quill+ml"),
    ("/home/{}/src/app.py", "zquill"),
    ("file:///Users/{}/notes", "z.quill"),
    ("C:\\Users\\{}\\Desktop", "Zoe Quill"),
    ("C:/Users/{}/Desktop", "zquill"),
    ("/mnt/c/Users/{}", "zquill"),
    ("projects/-Users-{}-code-app/1.jsonl", "zquill"),
    ("-rw-r--r--  1 {}  staff  120 May  3 a.py", "zquill"),
    ("{}@laptop:~/code$ ls", "zquill"),
]


@pytest.mark.parametrize(("form", "secret"), PLANTED, ids=range(len(PLANTED)))
def test_a_planted_value_is_masked_and_counted_once(form, secret):
    redactor = Redactor()
    masked = redactor.text(f"before\n{form.format(secret)} after")
    assert secret[:6] not in masked
    assert secret[-6:] not in masked
    assert masked.startswith("before\n")
    assert masked.endswith(" after")
    assert redactor.text(masked) == masked
    assert redactor.counts.total() == 1


@pytest.mark.parametrize(
    "code",
    [
        "token = tokenizer.encode(text)",
        "max_tokens=4096, sort_key=lambda item: item",
        "password: str = field(default=None)",
        "API_KEY=$OPENAI_API_KEY",
        "src/home/index.tsx and https://site.org/home/about",
        "git@github.com:owner/repo.git, react@18.2.0, icon@2x.png",
        "+@pytest.mark.parametrize",
        "task-runner-with-a-very-long-name, commit " + noise(40, "0123456789abcdef"),
    ],
)
def test_ordinary_code_is_left_alone(code):
    assert Redactor().text(code) == code


def test_every_part_of_a_trace_is_covered():
    key = "ghp_" + noise(36)
    arguments = {"steps": [{"env": key}], key: 1, "password": "swordfish", "path": "a.py"}
    planted = trace(Turn("assistant", key, key, [Call("run", arguments)]))
    planted.tools = [{"description": key}]
    Redactor().trace(planted)
    assert key not in planted.model_dump_json()
    assert [planted.turns[0].calls[0].arguments[name] for name in ("password", "path")] == [
        "[REDACTED]",
        "a.py",
    ]


@pytest.mark.parametrize("unit", ["a", "eyJ", "a@", "key=", "token=a", "://a:", pem("BEGIN")])
def test_repetitive_text_costs_no_more_than_its_length(unit):
    redactor = Redactor()
    redactor.text("warm up the patterns")
    start = time.process_time()
    redactor.text(unit * (300_000 // len(unit)) + " a@b.org")
    assert time.process_time() - start < 2
