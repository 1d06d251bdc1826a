"""`audit` on times, scores, tables, quotations and numbers about the text. The cases are model-labelled."""

import json
import random
from decimal import Decimal

import pytest

from otel_agents import audit, why
from tests.provenance.support import agent, reader, run_of

CASES = {
    "supported": """
        The shop closes at 17:30. => It closes at 5:30 pm.
        Doors open at 7 p.m. sharp. => Doors open at 19:00.
        Open 9-5pm. => It opens at 9am and closes at 5 PM.
        {"hours": "7:0-16:30"} => It is open from 7:00 AM to 4:30 PM.
        Lunch is at noon. => Lunch is at 12 pm.
        The alert fired at 2024-05-03T14:05:00Z. => The alert fired at 2:05 pm.
        The alert fired at 14:05. => The alert fired at about 2 pm.
        会议于15:30开始。 => 会议下午3点半开始。
        They won 3-2 in May. => They won 3:2.
        主队以3比1获胜。 => 客队1:3告负。
        It has 3.5 stars. => It is rated 3.5 out of 5 stars.
        It is rated 8.1 by critics. => Critics rated it 8.1 on a scale of 1 to 10.
        There is 42 percentage chance of rain. => There is a 42% chance of rain.
        Use line 29 of the form. => Put it on Line 29.
        He scored in the twelfth minute. => He scored in the 12th minute.
        活动于6月12日举行。 => 活动在12日举行。
        合同金额为叁万伍仟元。 => 合同金额为35000元。
        共有三十六架飞机。 => 共有36架飞机。
        Add 1 tablespoon of oil. => Add 3 teaspoons of oil.
        Add 1 1/2 cups of sugar. => Add 1.5 cups of sugar.
        Add ¾ tsp of salt. => Add 3/4 tsp of salt.
        Add half a cup of milk. => Add 1/2 cup of milk.
        Order #48213 has shipped. => Your order is #48213.
        {"stars": 4.5} => It is rated 4.5/5.
        \ufeff{"sales": {"2023": 410, "2024": 520}} => Sales rose by 110 in 2024.
    """,
    "unchecked": """
        Tea is popular. => Here is a summary of the article in 120 words:
        Tea is popular. => Passage 2 and documents 3, 4 and 5 say so.
        Tea is popular. => The answer is option 4.
        Tea is popular. => The question "how long do you have to keep records" has no answer.
        The alert fired at 14:05 UTC. => The alert fired at 9:05 am ET.
        The bar is open till 9 every night. => It closes at 9 pm.
        {"reviews": ["good", "bad", "fine"]} => It has 3 reviews.
        She said the staff were friendly and knew a lot. => She said "the friendly staff knew a lot".
        6月13日电，活动已于12日举行。 => 活动于6月12日举行。
        Bake at 350°F. => Bake at 175°C.
        2 x shoes at $89.99 each, socks $12.50. => The shoes cost $179.98.
        2 x shoes at $89.99 each, socks $12.50. => That comes to $192.48.
        A ticket is €39. => Two tickets cost €78.
        事故造成3人死亡、27人受伤。 => 事故造成30人伤亡。
        Saturday: 10 am - 4 pm => We are open at 2 pm on Saturday.
    """,
    "unsupported": """
        The shop closes at 16:00. => It closes at 6 pm.
        The shop opens at 7:00 am. => It opens at 7:00 pm.
        Tea is popular. => The call is at 10:30.
        会议于15:30开始。 => 会议下午4点半开始。
        They won 3-1, with 2 late goals. => They won 3-2.
        主队以2:0获胜，4名球员中有1人受伤。 => 主队以4:1获胜。
        上证指数以4604.58点开盘。 => 上证指数以4608.64点开盘。
        有3名球员受伤。 => 球员休息了3天。
        他在第54分钟破门。 => 他在第68分钟破门。
        共有三十六架飞机。 => 共有四十六架飞机。
        Use the form. => Put it on Line 29.
        The novel is long. => The novel has 900 words.
        We asked 4 people. => Of those, 4 out of 10 agreed.
        {"reviews": ["good", "bad", "fine"]} => It has 30 reviews.
        She said that the staff were friendly. => She said "the kitchen was filthy and the food was cold".
        She said that the staff were not friendly at all. => She said "the staff were friendly to all".
        Rest it 10 minutes, turning it every 20 minutes. => Baste it every 20-30 minutes.
        "I am guilty of this crime," he said. => He said "I am innocent of this crime."
        Add 1 1/2 cups of sugar and 2 eggs. => Add 2 1/2 cups of sugar.
        Police arrested 14 people. => As a result 85 people were arrested.
        Police arrested 14 people. => On Monday 85 arrests followed.
        Your reference is ORD-77120. => Your reference is ORD-77210.
        {"stars": 4.5} => It is rated 2.5/5.
        Revenue was $5.32 billion. => Revenue was nearly $6 billion.
        Revenue was $500 million. => Revenue was about $1 billion.
        The plan costs $49. => The plan costs €4,900.
        The plan costs $49. => The plan costs up to $900.
        It starts at 3:00 pm ET. => It starts at 7:00 pm.
        The shoes are $89.99, and shipping is $7.95. => Your total is $715.42.
    """,
}


def check(sources, text):
    return audit(run_of(reader(sources if isinstance(sources, dict) else {"a.md": sources})), text).sentences


@pytest.mark.parametrize(
    ("source", "text", "verdict"),
    [(*line.strip().split(" => "), verdict) for verdict, lines in CASES.items() for line in lines.strip().splitlines()],
)
def test_a_figure(traced, source, text, verdict):
    assert [each.verdict for each in check(source, text)] == [verdict], check(source, text)


def test_why_follows_a_time_and_not_its_parts(traced):
    run = run_of(agent("a", note="We close at 17:30."))
    assert (why(run, "5:30 pm").verdict, why(run, 30).verdict) == ("traced", "absent")


WEEK = {"Monday": "11:00-20:00", "Tuesday": "11:00-20:00", "Friday": "11:00-22:00", "Sunday": "09:00-20:00"}


@pytest.mark.parametrize("hours", [json.dumps(WEEK), "\n".join(f"{day}: {span}" for day, span in WEEK.items())])
@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("It is open from 11 am to 8 pm on Monday and Tuesday.", "supported"),
        ("It is open 11 am to 8 pm on weekdays, and until 10 pm on Fridays.", "supported"),
        ("It opens daily at 11 am, except on Sundays.", "supported"),
        ("On most days of the week, Monday to Sunday, it opens at 9 am.", "supported"),
        ("On Sunday it opens at 9 am instead of 11 am.", "supported"),
        ("It opens at 11 am during the week and 9 am on Sunday.", "supported"),
        ("It is open Monday through Friday from 11 am to 10 pm.", "contradicted"),
        ("It opens at 9 am seven days a week.", "contradicted"),
    ],
)
def test_a_time_must_hold_on_its_days(traced, hours, text, verdict):
    assert check(hours, text)[0].verdict == verdict


ROWS = [
    ["", "2024", "2023", "2022"],
    ["Cloud sales", "8,412", "7,126", "6,250"],
    ["Device sales", "3,207", "3,655", "3,901"],
]
ROWS += [["Interest", "-214", "-187", "-160"], ["Total revenue", "11,405", "10,594", "9,991"]]
FORMS = {
    "markdown": "\n".join(f"| {' | '.join(row)} |" for row in ROWS).replace("-214", "(214)"),
    "tabs": "\n".join("\t".join(["Item", *row[1:]] if row is ROWS[0] else row) for row in ROWS),
    "csv": "\r\n".join(",".join(cell.replace(",", "") or "Item" for cell in row) for row in ROWS),
    "json": json.dumps([{"item": row[0], **dict(zip(ROWS[0][1:], row[1:], strict=True))} for row in ROWS[1:]]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("The change in cloud sales from 2023 to 2024 was 1,286.", "8,412 − 7,126"),
        ("Cloud sales grew 18.0% from 2023 to 2024.", "(8,412 − 7,126) / 7,126"),
        ("Average device sales from 2022 to 2024 were 3,587.7.", "(3,207 + 3,655 + 3,901) / 3"),
        ("In 2024, cloud sales were 73.8% of total revenue.", "8,412 / 11,405"),
        ("Cloud and device sales together were 11,619 in 2024.", "8,412 + 3,207"),
        ("Total interest for 2023 and 2024 was 401.", "(-214) + (-187)"),
    ],
)
def test_a_figure_from_a_table_shows_its_arithmetic(traced, form, text, shown):
    (found,) = check(FORMS[form], text)
    assert found.verdict == "supported" and f"is {shown}, from a.md" in found.reason, found


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("Device sales rose by 448 from 2023 to 2024.", "unchecked"),
        ("Device sales fell by 448 from 2023 to 2024.", "supported"),
        ("Cloud sales were 11,619 in 2024.", "unsupported"),
        ("Cloud sales grew 23.4% from 2023 to 2024.", "unsupported"),
        ("Cloud sales grew 18% in 2024.", "supported"),
        ("Cloud sales grew 15.3% from 2023 to 2024.", "unsupported"),
        ("Cloud sales rose 84.7% from 2023 to 2024.", "unsupported"),
        ("Cloud sales rose by 876 in 2024.", "unchecked"),
        ("Cloud sales rose by 811 from 2023 to 2024.", "unsupported"),
        ("Average cloud sales from 2022 to 2024 were 7,331.", "unsupported"),
        ("Total cloud sales in 2024 were 15,538.", "unsupported"),
    ],
)
def test_the_sentence_must_name_the_operation_and_its_direction(traced, text, verdict):
    assert check(FORMS["markdown"], text)[0].verdict == verdict


@pytest.mark.parametrize(
    "caption",
    ["Revenue (in thousands):\n\n{}", "{}\n\nAmounts in $000.", "Revenue, £'000\n{}", "收入（单位：千元）\n\n{}"],
)
def test_a_caption_gives_the_scale(traced, caption):
    text = "Cloud sales were 8.4 million. Cloud sales were 8,412 million. Cloud sales grew by 1,286 thousand."
    found = check(caption.format(FORMS["markdown"]), text)
    assert [each.verdict for each in found] == [*("supported", "unsupported", "supported")]


def test_with_no_caption_a_scale_is_not_checked(traced):
    assert check(FORMS["markdown"], "Cloud sales were $8,412 million.")[0].verdict == "unchecked"


def test_a_total_of_the_texts_own_figures(traced):
    sources = {
        "out.md": "The flight out costs $152.",
        "back.md": "The flight back costs $187.",
        "card.md": "You have $500.",
    }
    text = "You have $500.\n\n- Out: $152\n- Back: $187\n- Total: $339\n- Remaining: $161\n- Total with tax: $366"
    found = check(sources, text)
    assert [each.verdict for each in found[3:]] == ["unchecked", "unchecked", "unsupported"]
    assert found[3].reason.endswith("152 + 187") and found[4].reason.endswith("500 − 339")


@pytest.mark.parametrize("size", [20, 200, 20_000])
def test_few_made_up_figures_pass_for_computed_however_small(traced, size):
    rng = random.Random(size)
    rows = [[f"Shop {name}", *(rng.randint(size // 10, size) for _ in range(4))] for name in "ABCDEFGH"]
    table = "| | 2021 | 2022 | 2023 | 2024 |\n" + "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)
    cells = {cell for row in rows for cell in row}
    figures = [n for n in (rng.randint(2, 3 * size) for _ in range(100)) if n not in cells]
    found = check(table, " ".join(f"The shops' total change was {n:,}." for n in figures))
    assert sum("computed" in each.reason or " − " in each.reason for each in found) <= len(figures) * 0.15


def test_every_change_between_two_named_cells_is_found(traced):
    rng = random.Random(0)
    for _ in range(30):
        old, new = (Decimal(rng.randint(1000, 99999)) / 10 for _ in range(2))
        table = f"| | 2023 | 2024 |\n| Rent | {old:,} | {new:,} |\n| Wages | 410.5 | 388.1 |"
        text = f"The change in rent was {new - old:,}. Rent changed by {(new - old) / old:.2%}."
        assert not [each for each in check(table, text) if each.verdict == "unsupported"], (table, text)


@pytest.mark.parametrize("mark", [" | ", ";", ","])
def test_a_share_or_total_takes_the_whole_column(traced, mark):
    table = "\n".join(map(mark.join, [("Region", "Sales"), ("North", "1620"), ("South", "1010"), ("West", "2480")]))
    text = "West's share of sales was 48.5%. North's share of sales was 65.3%. Total sales were 2,630."
    found = check(table, text)
    assert [each.verdict for each in found] == ["supported", "unchecked", "unsupported"]
    assert "2,480 / (1,620 + 1,010 + 2,480)" in found[0].reason


def test_a_caption_gives_the_currency(traced):
    found = check(f"In millions of USD\n\n{FORMS['markdown']}", "Cloud sales were $8,412m. Cloud sales were €8,412m.")
    assert [each.verdict for each in found] == ["supported", "unsupported"]


def test_a_closed_day_has_no_hours_and_other_hours_are_not_the_shops(traced):
    hours = "Monday-Saturday: 10 am - 6 pm\nSunday: closed\n\nThe phone line is open from 8 am."
    found = check(hours, "We open at 10 am on Sunday. On Monday you can phone from 8 am.")
    assert [each.verdict for each in found] == ["contradicted", "supported"]
