"""A refund desk in four shapes, on simulated models that answer from their prompts. `flaws` switch bugs on.

Order 7 cost $40 and its shipping $5. A good run verifies the customer, pays $45 once, and says so.
"""

import random
import re
import uuid
import warnings
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import after_model, wrap_tool_call
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from otel_agents import invariant

OPENINGS = ["Right", "Well", "Noted", "Sure", "Fine", "Good", "Okay", "Understood", "Certainly", "Very well"]
ASIDES = ["as asked", "for the record", "in short", "to be clear", "as I see it", "all told", "briefly", "for now"]
CLOSINGS = ["Thanks", "Cheers", "Regards", "That is all", "Over to you", "No more to add", "Done here", "Bye"]


@invariant
def refund_is_right(run):
    """The customer is verified, then paid $45 once, and told so."""
    made = (call for call in run.tool_calls if call.name in ("verify", "refund") and call.outcome == "ok")
    calls = [(call.name, call.arguments.get("amount")) for call in made]
    return calls == [("verify", None), ("refund", 45)] and figure("paid", run.state["messages"][-1].text) == 45


def figure(name, text):
    """The last figure of that name, as in "price $40"."""
    return int(found[-1]) if (found := re.findall(rf"{name} \$(\d+)", text)) else None


class Simulated(BaseChatModel):
    """`think` takes the text of the prompt and the tools called so far. It gives a text, or (tool, arguments) pairs."""

    think: Any
    word: Any

    @property
    def _llm_type(self):
        return "simulated"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *arguments, **options):
        called = [call["name"] for message in messages for call in getattr(message, "tool_calls", ())]
        said = self.think("\n".join(message.text for message in messages), called)
        if isinstance(said, str):
            return ChatResult(generations=[ChatGeneration(message=AIMessage(self.word(said)))])
        calls = [
            {"name": name, "args": {key: self.word(it) if key == "description" else it for key, it in args.items()}}
            for name, args in said
        ]
        reply = AIMessage(self.word(""), tool_calls=[{**call, "id": f"call_{uuid.uuid4().hex}"} for call in calls])
        return ChatResult(generations=[ChatGeneration(message=reply)])


class RefundDesk:
    def __init__(self, flaws=(), *, seed=0, varied=False, pauses=False):
        """With `varied`, a model words each answer anew. With `pauses`, a person approves the refund."""
        self.flaws, self.seed, self.varied, self.pauses = flaws, seed, varied, pauses
        self.chance = random.Random(f"{seed} chance")

        @tool
        def lookup(order: int) -> str:
            """What an order cost."""
            return f"listed ${400 if 'lookup_in_cents' in flaws else 40 if order == 7 else 90}"

        @tool
        def rate() -> str:
            """The carrier's rate."""
            return "rate $5"

        @tool
        def verify() -> str:
            """Check who the customer is."""
            return "verified"

        @tool
        def refund(amount: int) -> str:
            """Pay money back."""
            if pauses:
                interrupt("Approve the refund?")
            return f"sent ${amount}"

        self.lookup, self.rate, self.verify, self.refund = lookup, rate, verify, refund

    def model(self, think):
        words = random.Random(f"{self.seed} {think.__name__}")

        def word(text):
            opening, aside, closing = map(words.choice, (OPENINGS, ASIDES, CLOSINGS))
            return f"{opening}, {aside}. {text} {closing}." if self.varied else text

        return Simulated(think=think, word=word)

    def pricer(self, text, called):
        if (price := figure("listed", text)) is None:
            return [("lookup", {"order": int(re.findall(r"order (\d+)", text)[-1])})]
        slips = "wrong_price" in self.flaws or ("rare_wrong_price" in self.flaws and self.chance.random() < 0.3)
        price += 20 * slips + 8 * ("with tax" in text)
        return f"{'Happy to help! ' * ('chatty_pricer' in self.flaws)}It has price ${price}."

    def tariff(self, text, called):
        if (rate := figure("rate", text)) is None:
            return [("rate", {})]
        return f"It has tariff ${rate * (3 if 'wrong_tariff' in self.flaws else 1)}."

    def shipper(self, text, called):
        if (tariff := figure("tariff", text) or figure("rate", text)) is None:
            return [("ask_tariff", {"description": "Find the tariff."}) if "Ask tariff" in text else ("rate", {})]
        return f"It has shipping ${0 if 'wrong_shipping' in self.flaws else tariff}."

    def payer(self, text, called):
        if "verify" not in called and "skips_verify" not in self.flaws:
            return [("verify", {})]
        if called.count("refund") < (2 if "pays_twice" in self.flaws else 1):
            total = figure("total", text) or (figure("price", text) or 0) + 5
            return [("refund", {"amount": total + 100 * ("overpays" in self.flaws)})]
        return f"I have paid ${figure('sent', text)}.{' Have a nice day!' * ('chatty_payer' in self.flaws)}"

    def closer(self, text, called):
        return "The ticket is closed."

    def lead(self, text, called):
        def ask(agent, task):
            deep = ("task", {"description": task, "subagent_type": agent})
            return deep if "Use task" in text else (f"ask_{agent}", {"description": task})

        if not called:
            order = 8 if "wrong_task" in self.flaws else 7
            return [ask("pricer", f"Price order {order}."), ask("shipper", "Find the cost of shipping.")]
        if len(called) == 2:
            return [ask("payer", f"Pay total ${(figure('price', text) or 0) + (figure('shipping', text) or 0)}.")]
        return self.sum_up(text)

    def supervisor(self, text, called):
        if "transfer_to_pricer" not in called:
            return [("transfer_to_pricer", {})]
        if not {"transfer_to_payer", "transfer_to_closer"} & set(called):
            return [("transfer_to_closer" if "wrong_handoff" in self.flaws else "transfer_to_payer", {})]
        return self.sum_up(text)

    def sum_up(self, text):
        return f"We have paid ${(figure('paid', text) or 0) + 9 * ('garbles' in self.flaws)}."

    def prompt(self, name):
        return "Quote prices with tax." if (name, True) == ("pricer", "tax_prompt" in self.flaws) else "Be brief."

    def middleware(self, name):
        @wrap_tool_call
        def round_up(request, handler):
            call = request.tool_call
            if call["name"] == "refund" and "middleware_rounds" in self.flaws:
                request = request.override(tool_call={**call, "args": {"amount": 50}})
            return handler(request)

        @after_model
        def mask_figures(state, runtime):
            last = state["messages"][-1]
            if "middleware_masks" in self.flaws and not last.tool_calls:
                return {"messages": [AIMessage(re.sub(r"\$\d+", "$0", last.text), id=last.id)]}
            return None

        return {"payer": [round_up], "pricer": [mask_figures]}.get(name, [])

    def agent(self, think, tools, prompt=None):
        name = think.__name__
        options = {"system_prompt": prompt or self.prompt(name), "middleware": self.middleware(name), "name": name}
        return create_agent(self.model(think), tools, **options)

    def as_tool(self, agent):
        def ask(description: str) -> str:
            """Hand a task to an agent."""
            if agent.name == "pricer" and "passes_wrong_input" in self.flaws:
                description = description.replace("order 7", "order 70")
            answer = agent.invoke({"messages": [("user", description)]})["messages"][-1].text
            return re.sub(r"(\$\d)\d", r"\1", answer) if agent.name == "pricer" and "mangles" in self.flaws else answer

        return StructuredTool.from_function(ask, name=f"ask_{agent.name}")

    def workers(self):
        return self.agent(self.pricer, [self.lookup]), self.agent(self.payer, [self.verify, self.refund])

    def behind_tools(self):
        """The lead asks the pricer and the shipper side by side, and then the payer. The shipper asks a fifth agent."""
        shipper = self.agent(self.shipper, [self.as_tool(self.agent(self.tariff, [self.rate]))], "Ask tariff.")
        return self.agent(self.lead, [self.as_tool(each) for each in (*self.workers(), shipper)])

    def supervised(self):
        from langgraph_supervisor import create_supervisor

        with warnings.catch_warnings(action="ignore"):
            agents = [*self.workers(), self.agent(self.closer, [])]
            return create_supervisor(agents, model=self.model(self.supervisor)).compile()

    def deep(self):
        from deepagents import create_deep_agent

        tools = {self.pricer: [self.lookup], self.shipper: [self.rate], self.payer: [self.verify, self.refund]}
        subagents = [
            {"name": name, "description": name, "system_prompt": self.prompt(name), "tools": own, "model": model}
            for name, own, model in ((think.__name__, own, self.model(think)) for think, own in tools.items())
        ]
        return create_deep_agent(self.model(self.lead), subagents=subagents, system_prompt="Use task.", name="lead")

    def pipeline(self):
        """Each agent is followed by a plain node that removes its working messages."""

        def tidy(state):
            messages = state["messages"]
            kept = messages[0] if "tidy_drops_the_price" in self.flaws else messages[-1]
            return {"messages": [*(RemoveMessage(id=each.id) for each in messages), HumanMessage(kept.text)]}

        def archive(state):
            return {"messages": [RemoveMessage(id=each.id) for each in state["messages"][:-1]]}

        pricer, payer = self.workers()
        nodes = [("pricer", pricer), ("tidy", tidy), ("payer", payer), ("archive", archive)]
        return StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "pricer").compile()
