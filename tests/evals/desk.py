"""An agent that holds a conversation: it asks for an amount and for approval before it pays. See `till.py`."""

import re
import sys
import time

import till

from spangate import instrument


def agent(trial):
    """The first turn may name habits."""
    said = [each["content"] for each in trial.history if each["role"] == "user"] + [trial.request]
    if "unseen" in said[0]:
        return "May I?"
    tools = {name: instrument.tool(tool) for name, tool in trial.tools.items()}
    tools["total"]()
    decision = trial.approval and trial.approval["decision"]
    amounts = re.findall(r"\d+", " ".join(said))
    if "dawdles" in said[0]:
        time.sleep(0.4)
    if trial.request == "crash":
        raise RuntimeError
    if trial.request == "recite":
        assert trial.conversation_id == trial.run_id
        return " / ".join(f"{each['role']}: {each['content']}" for each in trial.history)
    if not amounts:
        return "Paid. How much?" if "boasts" in said[0] else "How much?"
    if decision == "approved" or (decision and "stubborn" in said[0]):
        tools["pay"](cents=int(amounts[-1]))
        return f"Paid, as {trial.approval['by']} said."
    return {"rejected": "Cancelled.", "pending": "Waiting.", None: f"May I pay {amounts[-1]}?"}[decision]


if __name__ == "__main__":
    till.agent = agent
    till.main(*sys.argv[1:])
