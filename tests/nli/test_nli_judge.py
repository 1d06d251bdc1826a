"""The NLI judge, on its real model."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

import otel_agents
from otel_agents import audit, nli_judge
from otel_agents.invariants import grounded
from tests.provenance.support import ASKED, command, in_turn, reader, run_of

NEWS = (
    "The board met on Tuesday in Lisbon. It voted to close the northern plant.\n\n"
    "Workers were told by letter. The union has called a strike."
)
VERDICTS = {
    "The union called for a strike.": "supported",
    "The board decided to shut the northern plant.": "supported",
    "The board voted to keep the northern plant open.": "unsupported",
    "Angry shareholders forced the chairman to resign after an accounting scandal.": "unsupported",
    "Thank you.": "unchecked",
}


@pytest.fixture(scope="module")
def judge():
    return nli_judge()


def verdicts(run, texts, judge):
    return {each.text: each.verdict for each in audit(run, " ".join(texts), judge=judge)}


def test_it_tells_what_the_evidence_says_from_what_it_does_not(traced, judge):
    run = run_of(reader({"news.md": NEWS}))
    assert verdicts(run, VERDICTS, judge) == VERDICTS
    assert audit(run, "The union called for a strike.", judge=judge).sentences[0].paragraph == 2


def test_support_is_found_at_the_end_of_a_long_source(traced, judge):
    filler = " ".join(f"Shop {number} sells bread, cheese and apples." for number in range(400))
    assert verdicts(run_of(reader({"news.md": f"{filler} {NEWS}"})), VERDICTS, judge) == VERDICTS


def test_a_field_of_data_is_read(traced, judge):
    for has_it, verdict in ((True, "supported"), (False, "unsupported")):
        run = run_of(reader({"shop.json": {"city": "Lisbon", "OutdoorSeating": has_it}}))
        assert audit(run, "There is outdoor seating.", judge=judge).verdict == verdict


@pytest.mark.parametrize(("text", "cause"), [("董事会决定关闭工厂。", "only English"), ("It met and " * 200, "1,000")])
def test_what_it_cannot_read_is_unknown(traced, judge, text, cause):
    (sentence,) = audit(run_of(reader({"news.md": NEWS})), text, judge=judge)
    assert sentence.verdict == "unknown" and cause in sentence.reason


def test_threads_can_share_it(judge):
    claims = [f"The union has called a strike{'!' * number}" for number in range(1, 9)]
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(judge, claims, [NEWS] * 8)) == {True}


def test_in_a_rule_and_the_command_on_an_unchanged_agent(judge):
    @tool
    def news() -> str:
        """Read the news."""
        return NEWS

    otel_agents.instrument(invariants=[grounded("messages", judge=judge)])
    for reply, code in (("The union called for a strike.", 0), ("The board voted to keep the northern plant open.", 1)):
        create_agent(in_turn(["news"], reply), [news]).invoke(ASKED)
        assert command("audit", "last", "--key", "messages", "--judge", "nli")[0] == code
        assert bool(otel_agents.load_run().violated) == bool(code)


def test_a_folder_that_holds_no_such_model_is_refused(tmp_path):
    name = "cross-encoder/nli-deberta-v3-xsmall"
    config = AutoConfig.from_pretrained(name, num_hidden_layers=1)
    config.id2label, config.label2id = {0: "sad", 1: "glad"}, {"sad": 0, "glad": 1}
    AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path / "mood")
    AutoTokenizer.from_pretrained(name).save_pretrained(tmp_path / "mood")
    with pytest.raises(ValueError, match="no NLI model: its labels are sad, glad"):
        nli_judge(tmp_path / "mood")
    otel_agents.instrument()
    run_of(reader({"news.md": NEWS}, draft="It met."))
    code, output = command("audit", "last", "--key", "draft", "--judge", f"nli:{tmp_path}/missing")
    assert code == 2 and "missing" in output
