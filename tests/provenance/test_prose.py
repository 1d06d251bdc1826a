"""`audit` on English and Chinese as people write them."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_agents import audit
from tests.provenance.support import reader, run_of
from tests.support.tracing import Traced

ENGLISH = """# Annual report 2024

Revenue reached $4,213,000 in the year to March 31, 2024, up 12.4% from $3.75 million. The U.S. arm employs 1200 people.

The plant opened on 2021-09-05 and makes twenty-five models. It has 15 lines, and the output is 3.5 tonnes a day.

The chairman said: "We will not raise prices this year, whatever our rivals do." Margins were between 10% and 15%.

Sales fell 3% in June, and the audit is on 5 July. Debt is EUR 2.5bn. The link carries 40 Gbit/s over 120km.

| Region | Sales (in millions) | Share (%) |
| North | 18.6 | 44 |"""
CHINESE = """# 2024年度报告

公司全年营收达到1.2亿元，同比增长15.3%。员工共有3500人，其中研发人员占百分之四十。

新工厂于2023年3月5日投产，年产能为12万台，投资约3亿5000万元。

总经理表示：“今年我们不会提高产品的价格。”用户数量为1,234,567人，覆盖三十五个城市。"""


@pytest.fixture
def run(traced):
    return run_of(reader({"docs/report.md": ENGLISH, "年报.md": CHINESE}))


def cases(verdict, lines):
    return [(line.strip(), verdict) for line in lines.strip().splitlines()]


SENTENCES = [
    *cases(
        "supported",
        """
        Revenue was $4.2 million (source: report.md, paragraph 2).
        Revenue was about $4.2M, up 12% [source: report.md, para. 2].
        Revenue was over $4 million, and the U.S. arm has 1,200 staff.
        Revenue rose 12.4 percent from 3,750,000 dollars.
        Revenue rose 12.40 per cent, e.g. through exports [1].
        Acme Inc. employs 1.2 thousand people (Lee et al., 2019).
        Dr. Lee counts twelve hundred staff.[^2]
        The year ended on 31 March 2024.
        The year ended on Mar. 31st, 2024.
        The year ended 3/31/2024 (source: report.md, paragraphs 2-3).
        The year ended 31.03.2024.
        The plant opened in September 2021.
        The plant opened in 2021 and makes 25 models (Source: docs/report.md, Paragraph 3).
        The plant opened on Sept. 5, 2021. (source: report.md, paragraph 3)
        In 2024 it had 15 lines (source: report.md, paragraph 3).
        1. It has 15 lines.
        - **Output:** 3.5 tonnes a day (see Table 7).
        ## 7. The 15 lines
        (7) It has fifteen lines, and uses GPT-4 and Python 3.11.7 around the clock, 24/7.
        The chairman promised, "we will not raise prices this year."
        “We will not raise prices … whatever our rivals do,” the chairman said.
        Margins were 10-15% (report.md, ¶4).
        Margins were 10 to 15 percent.
        Sales changed by -3% in Q2.
        The audit is on July 5, 2024.
        Debt is €2.5 billion (source: report.md, p. 12).
        Revenue grew by 1,240 basis points.
        The link is 120 km long, and carries 40Gbit/s (https://example.org/2031/77).
        The North sold 18.6 million, a share of 44%.
        It has 15 lines (source: report.md, paragraph 3), and the U.S. arm employs 1,200.
        It has 15 lines and 3,500 staff (sources: report.md, paragraph 3; 年报.md, paragraph 2).
        Revenue of the Chinese arm was 120 million yuan.
        公司营收为1.2亿元（来源：年报.md，第2段）。
        公司营收为12000万元，增长15.3％（来源：年报.md，第二段）。
        公司营收一亿二千万元。
        员工有三千五百人，研发人员占40%。
        员工有3,500名【来源：年报.md，第2段】。
        员工有３５００人。
        员工有3000多人。
        1、新工厂于2023年3月投产。
        （二）新工厂于二〇二三年三月五日投产。
        新工厂于2023-03-05投产，年产能120000台。（来源：年报.md，第3段）
        投资约3.5亿元（来源：《年报.md》，第2、3段）。
        用户约123万人，覆盖35个城市[3]。
        用户超过120万。
        总经理说：“我们不会提高产品的价格。”
        2024年，营收增长约15%（来源：年报.md，第2段）。
        美国分公司有1200名员工，营收421.3万美元（来源：report.md，第2段）。
        """,
    ),
    *cases(
        "unsupported",
        """
        Revenue was $5.1 million.
        The arm employs 200 people.
        It has 150 lines.
        The arm employs 1,250 people.
        Revenue was €4.2 million.
        Revenue was $4.2 billion.
        Costs rose 25%.
        The plant opened on September 6, 2021.
        The plant opened in 2019.
        It makes forty-seven models.
        The chairman said: "We will raise prices this year."
        Sales in Dallas hit 7,700.
        公司营收为2.1亿元。
        员工有350人。
        研发人员占百分之六十。
        新工厂于2023年5月3日投产。
        年产能为二十万台。
        总经理表示：“明年我们一定会降低价格。”
        """,
    ),
    *cases(
        "contradicted",
        """
        Revenue rose 21.4% (source: report.md, paragraph 2).
        The arm employs 2,100 people (source: report.md, paragraph 2).
        The plant opened on 5 October 2021 (source: report.md, paragraph 3).
        年产能为21万台（来源：年报.md，第3段）。
        """,
    ),
    *cases(
        "miscited",
        """
        It has 15 lines (source: report.md, paragraph 9).
        It has 15 lines (source: report.md, paragraph 0).
        It has many lines (source: other.md, paragraph 1).
        Revenue rose 12.4% (source: report.md, paragraph 3).
        员工很多（来源：年报.md，第12段）。
        """,
    ),
    *cases(
        "unchecked",
        """
        One of the three reasons is that a million things can go wrong.
        It is a Fortune 500 firm with a 5G network, a "digital first" plan and a B2B arm.
        In the 1990s, and into the 21st century, COVID-19 was unheard of.
        It is doing well (source: report.md, paragraph 2).
        Revenue went from $3.75 million to $4,213,000, a gain of $463,000.
        Here are 3 takeaways, or call 555-0100.
        一方面，这十分重要；另一方面，千万不要忽视万一出现的问题。
        第3章和图2介绍了“十四五”规划的一些内容。
        三十而立，十万火急。
        """,
    ),
]


@pytest.mark.parametrize(("text", "verdict"), SENTENCES)
def test_a_sentence(run, text, verdict):
    assert [each.verdict for each in audit(run, text)] == [verdict], audit(run, text)


@pytest.mark.parametrize(
    ("source", "text", "verdict"),
    [
        ("Sales were $1,284.6 million, against $1,190.2 million.", "Sales grew 7.9%.", "unchecked"),
        ("Sales were $1,284.6 million, against $1,190.2 million.", "Sales grew 9.7%.", "unsupported"),
        ("EPS was $0.87.", "It earned 87 cents a share.", "supported"),
        ("Half of the orders were online.", "50% of orders were online.", "supported"),
        ("The meeting had 3 breaks.", "Exactly 3 ships sank.", "unchecked"),
    ],
)
def test_other_ways_to_say_it(traced, source, text, verdict):
    assert audit(run_of(reader({"a.md": source})), text).sentences[0].verdict == verdict


def test_a_number_that_was_passed_over_is_reported(run):
    assert audit(run, "The Fortune 500 firm has 15 lines.").sentences[0].reason.endswith("not checked: 500")


def test_the_source_and_paragraph_are_named(run):
    found = [(each.source, each.paragraph, each.claims) for each in audit(run, "It has 15 lines. 产能为12万台。")]
    assert found == [("docs/report.md", 3, ("15",)), ("年报.md", 3, ("12万",))]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Mr. J. Lee paid $3.50, i.e. too much.", "Was it No. 5?", "Yes!"],
        ['He said "Stop. Now."', "She left on Jan. 5.", "The end"],
        ["It rose. (source: a.md, paragraph 1)", "It fell (source: b.v2.md, paragraph 2)."],
        ["他说：“走吧。快点！”", "好的。（来源：a.md，第1段）", "真的吗？"],
    ],
)
def test_where_sentences_end(run, sentences):
    assert [each.text for each in audit(run, " ".join(sentences))] == sentences


def test_markdown_as_it_is_saved(run):
    text = "\ufeff# Title\r\nA wrapped\r\nline (source: report.md,\r\nparagraph 2).\r\n\r\n"
    text += "1. One\r\n2. Two\r\n\r\n```\r\nx = 99\r\n```"
    expected = ["# Title", "A wrapped line (source: report.md, paragraph 2).", "1. One", "2. Two"]
    assert [(each.text, each.verdict) for each in audit(run, text)] == [(each, "unchecked") for each in expected]


def test_a_text_is_never_at_odds_with_itself_as_the_source(run):
    assert audit(run, ENGLISH).verdict == audit(run, CHINESE).verdict == "supported"


PIECES = st.sampled_from(
    [*'0159.,-%$ \n"()万亿十点年月日第段一三。#e', "million", "May ", "(source: a.md, paragraph ", "half a "]
)


@settings(max_examples=60)
@given(st.lists(PIECES, max_size=30).map("".join))
def test_any_text_is_supported_by_a_copy_of_itself_or_left_unchecked(text):
    Traced().instrument()
    found = audit(run_of(reader({"a.md": text})), text)
    assert "unsupported" not in [each.verdict for each in found if "source" not in text]


@settings(max_examples=40)
@given(st.integers(13, 10**9), st.integers(13, 10**9))
def test_a_whole_number_supports_only_itself(given_, claimed):
    Traced().instrument()
    run = run_of(reader({"a.md": f"We sold {given_} cups."}))
    assert audit(run, f"They sold {given_:,} cups.").verdict == "supported"
    assert (audit(run, f"They sold {claimed:,} cups.").verdict == "supported") == (given_ == claimed)


def test_an_app_that_audits_nothing_does_not_compile_the_patterns(tmp_path):
    script = (
        "import sys, otel_agents, otel_agents.invariants; otel_agents.instrument(store=sys.argv[1]);"
        "print([name for name in sys.modules if name.startswith('otel_agents') and 'prose' in name])"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "[]"
