from dispatch.agents import Agent
from dispatch.toolkit import ask_user, read, search, set_todos, sleep, write

assistant = Agent(
    "assistant",
    "You are a helpful assistant. Keep a to-do list for work that takes several steps, "
    "and ask the user when a choice is theirs to make.",
    description="A general assistant that can plan, ask, wait, and read and write a task's files.",
    tools=[ask_user, set_todos, sleep, read, search, write],
    budget={"tokens": 2_000_000},
)
