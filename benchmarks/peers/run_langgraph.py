# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "langgraph==1.3.6", "langgraph-checkpoint==4.4.2", "langgraph-checkpoint-postgres==3.3.1",
#     "langchain-core==1.9.8", "psycopg[binary]==3.3.11", "psycopg-pool==3.3.4",
# ]
# ///
"""LangGraph with its Postgres checkpointer and durability="sync".

Options: channel=plain (DeltaChannel of plain dicts; the default here), channel=delta
(DeltaChannel of LangChain messages), channel=stock (MessagesState), snapshot (delta
updates between full copies; LangGraph's default is 100), pool (connections).
The library has no queue: `wake` resumes in the sender, and `waiting` runs coroutines.
"""

import asyncio
import os
import threading
from typing import Annotated, TypedDict

for name in [n for n in os.environ if n.startswith(("LANGSMITH", "LANGCHAIN"))]:
    del os.environ[name]
os.environ["LANGSMITH_TRACING"] = "false"

import psycopg
import workload as w
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer
from langgraph.types import Command, interrupt
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

CONNECTION = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}


def text_of(message):
    return message["content"] if isinstance(message, dict) else message.content


def call_of(message):
    return message["call"] if isinstance(message, dict) else next(iter(message.tool_calls), None)


def results_in(messages):
    if isinstance(messages[0], dict):
        return w.results_in(messages)
    return [m.content for m in messages if m.type == "tool"]


def said(options, text):
    """A state update holding one user message."""
    plain = options.get("channel", "plain") == "plain"
    return {"messages": [w.user_message(text) if plain else HumanMessage(text)]}


def extend(messages, writes):
    return messages + [message for write in writes for message in write]


def build(options, saver, latency=0):
    kind = options.get("channel", "plain")
    plain = kind == "plain"
    channel = DeltaChannel(
        extend if plain else _messages_delta_reducer,
        snapshot_frequency=options.get("snapshot", 100),
    )
    State = TypedDict("State", {"messages": Annotated[list, channel]})

    def model(state):
        messages = state["messages"]
        if plain:
            return {"messages": [w.model_message(messages)]}
        text, args = w.model(messages[0].content, len(messages), lambda: results_in(messages))
        calls = [{"id": w.call_id(args), "name": "lookup", "args": args}] if args else []
        return {"messages": [AIMessage(text, tool_calls=calls)]}

    def tool(state):
        result = w.tool_message(call := call_of(state["messages"][-1]))
        if not plain:
            result = ToolMessage(result["content"], tool_call_id=call["id"])
        return {"messages": [result]}

    def human(state):
        return said(options, interrupt(w.QUESTION))

    def route(state):
        last = state["messages"][-1]
        return "tool" if call_of(last) else "human" if text_of(last) == w.QUESTION else END

    def coroutine(function, delay=0):  # keeps async runs off the thread pool
        async def call(state):
            if delay:
                await asyncio.sleep(delay)
            return function(state)

        return call if latency else function

    graph = StateGraph(MessagesState if kind == "stock" else State)
    graph.add_node("model", coroutine(model, latency)).add_node("tool", coroutine(tool))
    graph.add_node("human", human)
    graph.add_edge(START, "model").add_edge("tool", "model").add_edge("human", "model")
    graph.add_conditional_edges("model", coroutine(route), ["tool", "human", END])
    return graph.compile(checkpointer=saver)


def config(thread):
    return {"configurable": {"thread_id": thread}, "recursion_limit": 10_000}


class LangGraph:
    # A three-turn task ends with the checkpoint of step 7.
    FINISHED = "SELECT count(*) FROM checkpoints WHERE metadata->>'step' = '7'"

    def __init__(self, dsn, options):
        self.dsn, self.options, self.loop = dsn, options, None
        saver = PostgresSaver(psycopg.connect(dsn, **CONNECTION))
        saver.setup()
        self.graph = build(options, saver)

    def run(self, goal):
        self.graph.invoke(said(self.options, goal), config(goal), durability="sync")
        return goal

    def messages(self, thread):
        return self.graph.get_state(config(thread)).values["messages"]

    def answer(self, thread):
        return text_of(self.messages(thread)[-1])

    def serve(self):
        async def open_graph():
            pool = AsyncConnectionPool(
                self.dsn, min_size=self.options["pool"], kwargs=CONNECTION, open=False
            )
            await pool.open(wait=True)
            return build(self.options, AsyncPostgresSaver(pool), self.options["latency"])

        if self.options.get("latency"):
            self.loop, self.running = asyncio.new_event_loop(), []
            threading.Thread(target=self.loop.run_forever, daemon=True).start()
            self.async_graph = asyncio.run_coroutine_threadsafe(open_graph(), self.loop).result()

    def submit(self, goal):
        if not self.loop:
            return self.run(goal)
        task = self.async_graph.ainvoke(said(self.options, goal), config(goal), durability="sync")
        self.running.append(asyncio.run_coroutine_threadsafe(task, self.loop))
        return goal

    def is_waiting(self, thread):
        return bool(self.graph.get_state(config(thread)).interrupts)

    def reply(self, thread, text):
        self.graph.invoke(Command(resume=text), config(thread), durability="sync")

    @staticmethod
    def reader(dsn, options):
        peer = LangGraph(dsn, options)
        return lambda thread: results_in(peer.messages(thread))


if __name__ == "__main__":
    w.main(
        LangGraph,
        "langgraph",
        tuned={"waiting": {"pool": 10}},
        skip={"queue": "the open-source library has no queue or worker pool"},
    )
