"""`audit` on a figure that the text gives in other terms than its source. The cases are model-labelled."""

import pytest

from otel_agents import audit
from tests.provenance.support import reader, run_of

CASES = {
    "supported": """
        Revenue ($m): 410, then 455 => Revenue was $455 million.
        The pipeline is 12.5 km long. => The pipeline is 12,500 metres long.
        The pipeline is 100 miles long. => The pipeline is about 160 km long.
        The track is 1500m. => The track is 1.5 km.
        p99 latency was 1500 ms. => The p99 latency was 1.5 seconds.
        The lease runs for 3 years. => The lease runs for 36 months.
        It reached 35°C on Tuesday. => It reached 95°F on Tuesday.
        The dump is 2048 MB. => The dump is 2 GB.
        The runtime is 45mins. => It takes 45 minutes.
        产量为3000斤。 => 产量为1.5吨。
        历时90分钟。 => 历时1.5小时。
        Umsatz: 1.200,50 EUR => Revenue was €1,200.50.
        Revenue was €1,200.50. => Revenue was 1.200,50 euros.
        Umsatz 1.234.567 Euro => Revenue was 1,234,567 euros.
        Die Quote lag bei 3,5 %. => The rate was 3.5%.
        Umsatz CHF 1'250'000. => Revenue was CHF 1,250,000.
        Der Umsatz betrug 4,2 Mio. Euro. => Revenue was €4.2 million.
        Revenue was $4.2MM. => Revenue was $4.2 million.
        售价为2万5。 => 售价为25000元。
        One in four customers churned. => 25% of customers churned.
        Two-thirds of voters agreed. => 67% of voters agreed.
        市场占有率为三成五。 => 市场占有率为35%。
        Two dozen ships sank. => 24 ships sank.
        It cost one and a half million dollars. => It cost $1.5 million.
        We had 1987 users. => We had about 2,000 users.
        It opened on 5/3/24. => It opened on May 3, 2024.
        It opened on 03-May-2024. => It opened on May 3, 2024.
        {"growth": 0.124, "seats": [100,200,300]} => Growth was 12.4% over 300 seats.
    """,
    "unchecked": """
        Es kamen 12.000 Besucher. => There were 12,000 visitors.
        There were 1,200 visitors. => There were 1 200 visitors.
        id,amount,count 7,120,450 => The count is 450.
        Revenue in FY24 was good. => Revenue in 2024 was good.
        Order ORD88213 has shipped. => Your order number is 88213.
        {"revenue_musd": 4.2} => Revenue was $4.2 million.
        {"price_cents": 1999} => It costs $19.99.
        {"latency_ms": 1500} => It took 1.5 seconds.
        {"created": 1714694400} => It opened on May 3, 2024.
        Eröffnet am 3. Mai 2024. => It opened on May 3, 2024.
        The deal is worth €40 million. => The deal is worth $43 million.
        We had 48,213 riders. => We had 48,000 riders.
        Latency was 42 ms. => Latency stayed under 100 ms.
        The outage ran from 14:05 to 14:52 UTC. => The outage lasted 47 minutes.
        The outage lasted 2 hours 15 minutes. => The outage lasted 135 minutes.
        Of 400 respondents, 120 said yes. => 30% of respondents said yes.
        62% of users stayed. => The other 38% went.
        The north sold 700. The south sold 500. => Together they sold 1,200.
        Scores were 70, 80 and 96. => The average score was 82.
        去年营收100万元，今年150万元。 => 今年营收增加了50万元。
        Sales fell 12%. => Sales rose 12%.
        营收同比下降12%。 => 营收同比增长12%。
        We had fewer than 500 users. => We had more than 500 users.
        Rates rose 2 percentage points. => Rates rose 2%.
        The fee is 45 dollars. => We hired 45 engineers.
        Errors peaked at 37%. => Exports grew 37%.
        The plant opened in 2000. => We hired 2,000 engineers.
        The road is 5m wide. => 5 million people came.
        He said "we will not raise prices this year". => He said "we will … raise prices this year".
        We have 15 lines. => You could ask "what is the best way to do this" next.
    """,
    "unsupported": """
        The meeting is at 10:45. => We sold 45 boats at the meeting.
        The pipeline is 12 km long. => The pipeline is 12 miles long.
        Latency was 250 ms. => Latency was 250 seconds.
        The dump is 40 MB. => The dump is 40 GB.
        全长120米。 => 全长120公里。
        The outage lasted 90 minutes. => The outage lasted 4 hours.
        The outage ran from 14:05 to 14:52 UTC. => The outage lasted 74 minutes.
        Revenue was 1.200,50 euros. => Revenue was 50 euros.
        The rate was 3,5 %. => The rate was 5%.
        Revenue was 500 yen. => Revenue was 500 yuan.
        收入为500港元。 => 收入为500美元。
        {"revenue": 4200000} => Revenue was $4.2 billion.
        {"latency_ms": 1500} => It took 15 seconds.
        {"created": 1714694400} => It opened on June 3, 2024.
        Latency was 420 ms. => Latency stayed under 100 ms.
        62% of users stayed. => 38% of users stayed.
        The north sold 700. The south sold 500. => The north sold 1,200.
        The north sold 700. The south sold 500. => Together they sold 1,300.
        共有15条生产线。 => 股指上涨了300点。
    """,
}


@pytest.mark.parametrize(
    ("source", "text", "verdict"),
    [(*line.strip().split(" => "), verdict) for verdict, lines in CASES.items() for line in lines.strip().splitlines()],
)
def test_a_figure(traced, source, text, verdict):
    found = audit(run_of(reader({"a.md": source})), text)
    assert [each.verdict for each in found] == [verdict], found


def test_a_cited_conversion_is_no_contradiction_but_a_wrong_unit_is(traced):
    run = run_of(reader({"a.md": "The line is 12 km long."}))
    found = audit(run, "It is 12,000 m long (source: a.md). It is 12 miles long (source: a.md).")
    assert [each.verdict for each in found] == ["supported", "contradicted"]
    assert found.problems[0].reason == "a.md, paragraph 1 gives 12 km, not 12 miles"
