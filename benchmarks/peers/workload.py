"""One agent workload and one stopwatch, shared by every run_*.py.

    python run_PEER.py DSN SCENARIO [option=value ...]

A turn is one scripted model call (200 characters and a tool call) plus one tool
execution (1,000 characters). A last model call, not counted as a turn, answers with
a checksum of every tool result it was shown, so a lost or compacted message fails.

DSN is a postgresql:// URL whose role may create databases: each run makes a scratch
database and drops it. Commit and WAL counts are server-wide, so use an idle server.
Linux only (fork, /proc).
"""

import functools
import itertools
import json
import multiprocessing
import random
import resource
import statistics
import sys
import time
import uuid
import zlib
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

mp = multiprocessing.get_context("fork")
TOOL_RUNS, ANSWERS = mp.Value("q"), mp.Value("q")  # shared by all processes of a run
WOKE_AT, DEADLINE = mp.Value("d"), mp.Value("d", float("inf"))
TOOL_TIMES = []  # of this process alone
QUESTION, HUMAN_REPLY = "May I finish?", "Yes, go ahead."

# --- The work -----------------------------------------------------------------------

_rng = random.Random(0)
_SYLLABLES = [c + v for c in "bcdfghklmnprstvw" for v in "aeiou"]
_WORDS = ["".join(_rng.choices(_SYLLABLES, k=_rng.randint(1, 4))) for _ in range(4000)]


@functools.cache
def prose(seed, size):
    return " ".join(random.Random(seed).choices(_WORDS, k=size // 3 + 1))[:size]


def make_goal(task, turns, ask=False):
    """A task's first message. Its text is generated now, off the clock."""
    for turn in range(turns):
        prose(f"model {task} {turn}", 200), prose(f"tool {task} {turn}", 1000)
    return f"task {task} turns {turns} {'ask' if ask else 'go'}"


def checksum(results):
    return f"done {len(results)} {zlib.crc32(''.join(results).encode())}"


def expected(goal, turns=None):
    _, task, _, planned, _ = goal.split()
    return checksum([prose(f"tool {task} {n}", 1000) for n in range(turns or int(planned))])


def model(goal, length, tool_results):
    """Reply to a conversation of `length` messages: (text, tool arguments or None)."""
    _, task, _, turns, mode = goal.split()
    turn = length // 2
    if turn < int(turns) and time.monotonic() < DEADLINE.value:
        return prose(f"model {task} {turn}", 200), {"task": task, "turn": turn}
    if mode == "ask" and turn == int(turns):
        return QUESTION, None
    WOKE_AT.value = time.monotonic()
    with ANSWERS.get_lock():
        ANSWERS.value += 1
    return checksum(tool_results()), None


def tool(task, turn):
    TOOL_TIMES.append(time.monotonic())
    with TOOL_RUNS.get_lock():
        TOOL_RUNS.value += 1
    return prose(f"tool {task} {turn}", 1000)


def call_id(args):
    return f"call-{args['task']}-{args['turn']}"


def user_message(text):
    return {"kind": "user", "content": text}


def model_message(messages):
    """model(), for peers that keep the conversation as plain dicts."""
    text, args = model(messages[0]["content"], len(messages), lambda: results_in(messages))
    call = args and {"id": call_id(args), "name": "lookup", "args": args}
    return {"kind": "assistant", "content": text, "call": call}


def tool_message(call):
    return {"kind": "tool", "content": tool(**call["args"]), "call_id": call["id"]}


def results_in(messages):
    return [m["content"] for m in messages if m["kind"] == "tool"]


# --- Measuring ----------------------------------------------------------------------


def scalar(conn, query):
    return conn.execute(query).fetchone()[0]


def stored_bytes(conn):
    return int(
        scalar(
            conn,
            """
        SELECT coalesce(sum(pg_total_relation_size(relid)), 0) FROM pg_stat_user_tables""",
        )
    )


def backends(conn):
    return [
        pid
        for (pid,) in conn.execute("""
        SELECT pid FROM pg_stat_activity WHERE datname = current_database()
        AND backend_type = 'client backend' AND pid <> pg_backend_pid()""")
    ]


def cpu_seconds(pid):
    """Of a process and of its living descendants."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [child for each in lists for child in read_if_there(each).split()]
    return sum(map(int, ticks)) / 100 + sum(map(cpu_seconds, children))


def read_if_there(path):
    try:
        return path.read_text()
    except OSError:  # its thread has just ended
        return ""


class Stopwatch:
    """Wall time, CPU of the given processes and of their backends, commits and WAL."""

    def __init__(self, conn, pids=("self",)):
        self.conn, self.pids = conn, pids
        self.before = self.counters()
        self.started = time.monotonic()

    def counters(self):
        try:
            server = sum(
                cpu_seconds(pid)
                for pid in backends(self.conn)
                if Path(f"/proc/{pid}/comm").read_text().strip() == "postgres"
            )
        except OSError:  # the server is elsewhere; pg_cpu_s reads 0
            server = 0
        xid, wal = self.conn.execute("""
            SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
                   (pg_current_wal_insert_lsn() - '0/0')::bigint""").fetchone()
        return {
            "cpu_s": sum(map(cpu_seconds, self.pids)),
            "pg_cpu_s": server,
            "write_commits": xid,
            "wal_bytes": wal,
        }

    def stop(self):
        wall = time.monotonic() - self.started
        return {"wall_s": wall} | {k: v - self.before[k] for k, v in self.counters().items()}


class Child:
    """Call a function in a forked process, so that no peer state outlives it."""

    def __init__(self, function, *args):
        self.pipe, writer = mp.Pipe(duplex=False)
        self.process = mp.Process(target=lambda: writer.send(function(*args)), daemon=True)
        self.process.start()
        writer.close()

    def result(self):
        try:
            return self.pipe.recv()  # EOFError if it failed; its traceback is on stderr
        finally:
            self.process.kill()
            self.process.join()


def wait_until(condition, pause=0.005, limit=180):
    give_up = time.monotonic() + limit
    while not condition():
        assert time.monotonic() < give_up, "timed out"
        time.sleep(pause)


# --- Scenarios ----------------------------------------------------------------------
# A peer is a class built from (dsn, options), with:
#   run(goal) -> id    drive one task to its end in this process
#   answer(id)         the stored final answer
#   reader(dsn, options) -> read(id) -> tool results, from a new client (static)
#   serve(), submit(goal) -> id, FINISHED (SQL counting finished tasks)    its queue
#   is_waiting(id), reply(id, text)                                        its human wait


def in_sequence(Peer, dsn, options, tasks, turns):
    peer = Peer(dsn, options)
    peer.run(make_goal("warmup", 2))
    goals = [make_goal(n, turns) for n in range(tasks)]
    conn = psycopg.connect(dsn, autocommit=True)
    size, TOOL_RUNS.value = stored_bytes(conn), 0
    DEADLINE.value = time.monotonic() + options.get("cap", 120)
    watch = Stopwatch(conn)
    ids = [peer.run(goal) for goal in goals]
    out = watch.stop()
    done = TOOL_RUNS.value
    capped = time.monotonic() > DEADLINE.value and tasks == 1
    assert capped or done == tasks * turns, done
    for goal, task_id in zip(goals, ids, strict=True):
        assert peer.answer(task_id) == expected(goal, done // tasks)
    size = stored_bytes(conn) - size
    if tasks == 1 and done >= 300:
        gaps = [b - a for a, b in itertools.pairwise(TOOL_TIMES[-done:])]
        out["late_over_early"] = statistics.median(gaps[-100:]) / statistics.median(gaps[50:150])
    return ids, out | {
        "turns": done,
        "turns_per_s": done / out["wall_s"],
        "stored_bytes": size,
        "stored_per_text_byte": size / (1200 * done),
    }


def loop(Peer, dsn, options):
    return Child(in_sequence, Peer, dsn, options, 20, options.get("turns", 20)).result()[1]


def long(Peer, dsn, options):
    return Child(in_sequence, Peer, dsn, options, 1, options.get("turns", 200)).result()[1]


def long1000(Peer, dsn, options):
    return long(Peer, dsn, options | {"turns": 1000})


def read(Peer, dsn, options):
    """Seven new processes each open a client, then read a 200-turn task once."""
    (task_id,), _ = Child(in_sequence, Peer, dsn, options, 1, 200).result()

    def once():
        start = time.monotonic()
        fetch = Peer.reader(dsn, options)
        opened = time.monotonic()
        results = fetch(task_id)
        end = time.monotonic()
        assert checksum(results) == expected(make_goal(0, 200))
        return opened - start, end - opened

    opens, reads = zip(*(Child(once).result() for _ in range(7)), strict=True)
    return {"read_ms": 1000 * statistics.median(reads), "open_ms": 1000 * statistics.median(opens)}


def queue(Peer, dsn, options, tasks=300):
    """`procs` processes each submit a share and serve the one queue. Submitting is timed."""
    procs = options.get("procs", 1)
    goals = [make_goal(n, 3) for n in range(tasks)]
    one_at_a_time, gate = mp.Lock(), mp.Barrier(procs + 1, timeout=240)

    def member(share):
        with one_at_a_time:
            peer = Peer(dsn, options)
            peer.run(make_goal(f"warmup{uuid.uuid4().hex}", 2))
        gate.wait()
        peer.serve()
        gate.wait(), gate.wait()
        ids = [peer.submit(goal) for goal in share]
        gate.wait()
        rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        if hasattr(peer, "largest_rss_mb"):  # its workers are other processes
            rss = peer.largest_rss_mb()
        assert [peer.answer(i) for i in ids] == [expected(goal) for goal in share]
        return rss

    members = [Child(member, goals[n::procs]) for n in range(procs)]
    gate.wait(), gate.wait()
    time.sleep(1.5)  # let the workers settle
    conn = psycopg.connect(dsn, autocommit=True)
    target, connections = scalar(conn, Peer.FINISHED) + tasks, []
    TOOL_RUNS.value = ANSWERS.value = 0

    def all_answered():
        connections.append(len(backends(conn)))
        return ANSWERS.value >= tasks

    watch = Stopwatch(conn, [m.process.pid for m in members])
    gate.wait()
    wait_until(all_answered, pause=0.025)
    wait_until(lambda: scalar(conn, Peer.FINISHED) >= target)
    out = watch.stop()
    gate.wait()
    rss = sum(m.result() for m in members)
    assert TOOL_RUNS.value == 3 * tasks, TOOL_RUNS.value
    return out | {
        "tasks_per_s": tasks / out["wall_s"],
        "peak_rss_mb": rss,
        "peak_connections": max(connections),
    }


def waiting(Peer, dsn, options):
    """Each of a task's four model calls sleeps 1 s, so 4 s is the best possible."""
    return queue(Peer, dsn, options | {"latency": 1}, tasks=500)


def wake(Peer, dsn, options):
    """A task asks after three turns. One process replies; another holds the workers."""
    ready = mp.Event()

    def worker():
        Peer(dsn, options).serve()
        ready.set()
        time.sleep(600)

    def sender():
        assert ready.wait(60)
        peer, delays, rng = Peer(dsn, options | {"sender": 1}), [], random.Random(1)
        for n in range(31):  # the first is a warm-up
            goal = make_goal(n, 3, ask=True)
            task_id = peer.submit(goal)
            wait_until(lambda: TOOL_RUNS.value == 3 * (n + 1) and peer.is_waiting(task_id))
            time.sleep(0.05 + rng.random() * 0.25)  # fall out of step with any polling
            sent = time.monotonic()
            peer.reply(task_id, HUMAN_REPLY)
            wait_until(lambda: ANSWERS.value > n)
            delays.append(1000 * (WOKE_AT.value - sent))
            wait_until(lambda: peer.answer(task_id) == expected(goal))
        assert TOOL_RUNS.value == 93
        return sorted(delays[1:])

    resident = Child(worker)
    try:
        delays = Child(sender).result()
        before = cpu_seconds(resident.process.pid)
        time.sleep(2)
        idle = (cpu_seconds(resident.process.pid) - before) / 2
    finally:
        resident.process.kill()
    return {"p50_ms": statistics.median(delays), "p95_ms": delays[28], "idle_cpu_pct": 100 * idle}


SCENARIOS = {f.__name__: f for f in (loop, long, long1000, queue, wake, read, waiting)}


def parse(value):
    try:
        return json.loads(value)
    except ValueError:
        return value


def main(Peer, package, tuned=None, skip=None):
    """`tuned`: the best options found, by scenario. `skip`: why a scenario does not apply."""
    if len(sys.argv) < 3 or sys.argv[2] not in SCENARIOS:
        sys.exit(f"usage: {sys.argv[0]} DSN {'|'.join(SCENARIOS)} [option=value ...]")
    dsn, scenario, *pairs = sys.argv[1:]
    options = dict((tuned or {}).get(scenario, {}))
    options |= {key: parse(value) for key, value in (pair.split("=", 1) for pair in pairs)}
    head = {"peer": package, "version": version(package), "scenario": scenario, "options": options}
    if scenario in (skip or {}):
        print(json.dumps(head | {"skipped": skip[scenario]}))
        return
    url, name = urlsplit(dsn), f"bench_{uuid.uuid4().hex[:12]}"
    scratch = f"{url.scheme}://{url.netloc}/{name}" + (f"?{url.query}" if url.query else "")
    with psycopg.connect(dsn, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        try:
            out = SCENARIOS[scenario](Peer, scratch, options)
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
    print(json.dumps(head | {key: round(value, 3) for key, value in out.items()}))
