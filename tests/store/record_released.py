"""Has a released commit write a queue, and freezes that with what the commit reads from it. See released.py.

    cd EMPTY_FOLDER; PYTHONPATH=CHECKOUT python PATH/record_released.py sqlite|redis OUT.json.xz [FORMAT_1.json.xz]

Every import below comes from that checkout: 7e39d16 for format 1, or ecf698f for format 2. Given a frozen queue of
format 1, ecf698f migrates it first. `TRACES` names gzipped OTLP JSON lines to send through the sidecar as well.
"""

import gzip
import json
import lzma
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import msgspec
import redis
from frozen import SERVICES, WINDOWS, dump_redis, load_redis, load_sqlite, printed, read_commands
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

import otel_gate
from otel_gate.settings import Settings
from tests.integration.programs import free_port
from tests.integration.redis_server import RedisServer
from tests.judge.fakes import Failure, FakeApi, Hang, Pick
from tests.spans import assistant, call, chat, result, system, tool, user

CHECKOUT = Path(otel_gate.__file__).parent.parent
FORMAT = 2 if (CHECKOUT / "otel_gate/store").exists() else 1
COMMAND = [sys.executable, "-m", "otel_gate"]
WORK = ["work", "--once", "--judge", "jev:house", "--judge-price", "0.00001"]
HOURS = 0.01  # of the budget's window, so that the ledger is noted down several times a second

if FORMAT == 1:
    from otel_gate.queue import open_queue
    from otel_gate.queue.records import Offer, Settlement
else:
    from otel_gate.store.backlogs import is_backlog, live_name
    from otel_gate.store.leases import Bid, Settlement
    from otel_gate.store.outbox import Fate, Outbox

    from otel_gate.conversations import transcript
    from otel_gate.store import format_1, models, open_queue
    from tests.publish.langfuse_server import langfuse_server

    transcript.MAX_STEPS = 6  # so that a short conversation has several parts


def run(*arguments):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def serve(service, version, *conversations, **settings):
    """Each conversation is an id, a range of its turns, and what the agent says in each."""
    provider = TracerProvider(resource=Resource({"service.name": service, "service.version": version}))
    provider.add_span_processor(otel_gate.GateSpanProcessor(audit_rate=0.5, budget_window_hours=HOURS, **settings))
    tracer = provider.get_tracer("agent")
    for name, turns, says in conversations:
        history = [system(f"You are {service}'s agent. Sé exacto.")]
        for turn in range(turns.stop):
            parcel, reply = f"P-{7000 + turn}", f"{says} ({name}, turn {turn})"
            asks, found = call("get_parcel", parcel=parcel), {"parcel": parcel, "city": "Łódź"}
            history.append(user(f"Where is {parcel}? 荷物はどこですか 📦"))
            steps = [chat(asks, history=history), tool("get_parcel", {"parcel": parcel}, found)]
            steps[1] |= {"error.type": "Timeout"} if "late" in says else {}
            history += [assistant(asks), result(found)]
            steps.append(chat(reply, history=history, tokens=(50_000, 20)))
            history.append(assistant(reply))
            with tracer.start_as_current_span("request"):
                for step in steps if turn in turns else ():
                    tracer.start_span("step", attributes=step | {"gen_ai.conversation.id": name}).end()
    provider.shutdown()


def send_to_sidecar(traces):
    address = f"127.0.0.1:{free_port()}"
    with subprocess.Popen([*COMMAND, "serve", "--http", address, "--grpc", f"127.0.0.1:{free_port()}"]) as sidecar:
        for line in gzip.decompress(Path(traces).read_bytes()).splitlines():
            while sidecar.poll() is None:
                with suppress(ConnectionError), closing(HTTPConnection(address)) as connection:
                    connection.request("POST", "/v1/traces", line, {"Content-Type": "application/json"})
                    assert connection.getresponse().status == 200
                    break
        sidecar.terminate()


def jobs(*options):
    return json.loads(printed("queue", "list", "--format", "json", *options))


def label(job, *answer):
    run("label", f"{job['trace_id']}:{job['span_id']}", *answer)


def set_aside():
    with opened() as queue:
        job = jobs("--state", "queued")[0]
        for _ in range(5):
            if FORMAT == 1:
                key = queue.lease("t", {}, 1).head[0]
                queue.lease("t", {key: Offer(0, "aside")}, 1)
            else:
                [(key, step)] = [
                    (c.key, s) for c in queue.conversations() for s in c.steps if s.span_id == job["span_id"]
                ]
                queue.lease("t", [Bid(key, [step.id], 0, "aside")])
            queue.settle([Settlement(key, "t", problem="the judge broke: é")])


def opened(hours=24, **options):
    return open_queue(Settings(queue=os.environ["OTEL_GATE_QUEUE"], budget_window_hours=hours), **options)


def write_first(api):
    many = [
        (f"chat-{n}", range(1), "It is in the zebra van" if n % 2 else "It is in the yellow van")
        for n in range(LEARNED)
    ]
    serve("shop", "1.0", ("long", range(3), "Está en Łódź"), ("slow", range(2), "It is late"), *many)
    serve("银行", "7", ("long", range(2), "已经发货"), ("other", range(1), "It is late"), retention_days=30)
    if FORMAT == 2:
        traces = CHECKOUT / "tests/data/frameworks/pydantic-ai"
        run("check", traces, "--queue", os.environ["OTEL_GATE_QUEUE"], "--prod-cost", 2, "--max-bad", 999)
    if os.environ.get("TRACES"):
        send_to_sidecar(os.environ["TRACES"])
    set_aside()
    api.script.append(Failure(400))
    run(*WORK, *["--results-to", "langfuse"] * (FORMAT == 2))
    if FORMAT == 2:
        [lesson] = json.loads(printed("learn", "--service", "shop", "--format", "json"))
        assert lesson["adopted"], lesson
        done = jobs("--state", "done", "--service", "shop")
        label(done[0], "fail", "--note", "Nicht höflich 😠")
        label(done[1], "pass")
        label(jobs("--bad")[0], "pass", "--note", "a false alarm")
    serve("shop", "1.1", ("growing", range(1), "Un momento"), ("waits", range(1), "Perhaps"))
    hold_a_lease(api)


def write_later(api):
    with opened() as queue:  # the worker that held the lease ends it
        if FORMAT == 2:
            queue.settle([Settlement(c.key, c.lease.token, 0.000005) for c in queue.conversations() if c.lease])
    run(*WORK, *["--service", "shop", "--results-to", "langfuse"] * (FORMAT == 2))
    serve("shop", "1.1", ("long", range(3, 9), "Está en Łódź"), ("growing", range(1, 2), "Un momento"))
    serve("shop", "1.1", ("slow", range(2, 3), "It is late"), ("new", range(1), "Hello"))
    run("queue", "purge", jobs("--state", "queued")[-1]["span_id"])
    if FORMAT == 2:
        done = jobs("--state", "done", "--service", "shop")
        label(done[1], "fail", "--note", "on second thoughts")
        label(done[2], "pass")
        label(done[3], "fail")
        with opened() as queue:
            for target, fates in (("phoenix", [Fate.DELIVERED] * 200), ("mlflow", [Fate.EARLY, Fate.FAILED])):
                outbox = Outbox(queue, target)
                outbox.record(dict(zip(outbox.take(len(fates) + 1, 3600), fates, strict=False)))
        label(done[3], "none")
        with opened() as queue:
            backlog = next(filter(is_backlog, queue.services()))
        run(*WORK, "--service", live_name(backlog))
    serve("shop", "1.2", ("newest", range(2), "Bye"), *((f"held-{n}", range(1), "Wait") for n in range(4)))
    hold_a_lease(api, *["--service", "shop"] * (FORMAT == 2))
    serve("银行", "8", ("other", range(1, 3), "很长的回答。" * 1500), ("last", range(1), "好"), retention_days=30)
    only = ["--service", "银行"] * (FORMAT == 2)
    for step in range(20):  # until the budget has room for a short call, but not for the long one
        if not jobs("--state", "over-budget"):
            run("work", "--once", "--judge", "openai:gpt-4o", "--budget", 0.002 * 1.5**step, *only)
    serve("shop", "1.2", ("unranked", range(1), "Hm"))
    assert len(states := {job["state"] for job in jobs()}) == 5, states


def hold_a_lease(api, *options):
    api.script.append(Hang())
    environment = os.environ | {"OTEL_GATE_LEASE_SECONDS": "3600"}
    with subprocess.Popen([*COMMAND, *WORK, "--concurrency", "1", *options], env=environment) as worker:
        while api.script and worker.poll() is None:
            time.sleep(0.01)
        worker.kill()
    assert jobs("--state", "leased")


def read_api(now):
    """In the words of frozen.read_api."""
    if FORMAT == 1:
        balances = {}
        for seconds in WINDOWS:
            with opened(seconds / 3600) as queue:
                window = seconds + real_time() - now if is_redis else seconds
                balances[f"None {seconds}"] = msgspec.structs.astuple(queue.balance(window))
        return {"balances": balances}
    with opened() as queue:
        stored, names = list(queue.conversations()), queue.services()
        scopes = {None: None, "backlogs": list(filter(is_backlog, names))}
        scopes |= {name: [name] for name in SERVICES}
        return {
            "conversations": stored,
            "texts": queue.texts(stored),
            "balances": {
                f"{name} {seconds}": msgspec.structs.astuple(queue.within(scope).balance(seconds))[:3]
                for name, scope in scopes.items()
                for seconds in WINDOWS
            },
            "demand": {str(name): queue.within(scope).demand() for name, scope in scopes.items()},
            "history": queue.history(),
            "models": {name: models.read_model(queue, name) for name in SERVICES},
            "editions": models.editions(queue, SERVICES),
            "answers": {name: models.answers_so_far(queue, name) for name in SERVICES},
            "ranked": [each.key for each in queue.line(1000)],
            "quiet": sorted(each.key for each in queue.quiet(0, 1000)),
            "outbox": {
                to: Outbox(queue, to).conversations_waiting() for to in ("otlp", "phoenix", "mlflow", "langfuse")
            },
            "counted": [step for _, step in queue.read(lambda tx, _: tx.range(["seen"], 10**6))],
        }


def dump():
    if is_redis:
        return dump_redis(redis.Redis.from_url(server.url))
    with closing(sqlite3.connect("queue.db")) as db:
        pragmas = [
            f"PRAGMA {p} = {db.execute(f'PRAGMA {p}').fetchone()[0]};" for p in ("application_id", "user_version")
        ]
        return "\n".join([*db.iterdump(), *pragmas])


def migrate(older):
    if not is_redis:
        load_sqlite(Path("queue.db"), older["queue"])
    else:
        load_redis(redis.Redis.from_url(server.url), older["queue"])
        format_1.CHUNK, store_totals, format_1._store_totals = 7, format_1._store_totals, lambda *_: 1 / 0
        with suppress(ZeroDivisionError):
            opened()
        frozen["half_migrated"], format_1._store_totals = dump(), store_totals
    label(jobs("--state", "done")[0], "fail", "--note", "after the migration")
    serve("shop", "2.0", ("since", range(2), "Migrated"))


store, out, *older = sys.argv[1:]
is_redis, real_time, frozen, LEARNED = store == "redis", time.time, {}, 36 if FORMAT == 2 else 6
with ExitStack() as stack:
    api = stack.enter_context(FakeApi(lambda request: Pick(yes=0.05 if "zebra" in request.text else 0.95)))
    server = stack.enter_context(RedisServer(".")) if is_redis else None
    os.environ |= api.environment() | {"OTEL_GATE_QUEUE": server.url if server else "queue.db"}
    os.environ |= {"OTEL_GATE_QUIET_SECONDS": "0"} if FORMAT == 2 else {}
    if FORMAT == 2:
        os.environ |= stack.enter_context(langfuse_server()).environment
    if older:
        migrate(json.loads(lzma.decompress(Path(older[0]).read_bytes())))
    else:
        write_first(api)
        frozen["earlier"] = dump()
        write_later(api)
    frozen |= {"queue": dump(), "now": (now := time.time())}
    time.time = lambda: now
    if FORMAT == 2:
        from otel_gate.store.backend import Transaction

        start = Transaction.__init__
        Transaction.__init__ = lambda tx, _: start(tx, now)
    frozen |= {"api": read_api(now), "commands": read_commands(FORMAT)}
Path(out).write_bytes(lzma.compress(msgspec.json.encode(frozen)))
