"""The worker's throughput with a 50 ms judge, and the CPU that `put` takes, on SQLite and Redis."""

import asyncio
import multiprocessing
import os
import random
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager

import psutil
from aiohttp import web
from otel_gate.model.job import Charge, Job

from otel_gate.judge import Judge
from otel_gate.settings import Settings
from otel_gate.store import open_queue
from otel_gate.worker.rubric import Rubric
from tests.integration.redis_server import RedisServer
from tests.judge import fakes
from tests.store.helpers import COMMAND, wait_for

LATENCY = 0.05
CONCURRENCY = Settings().concurrency
SECONDS = 5
BATCH = 500
STEPS_A_TRACE = 5


def serve_judge(listener):
    """Jev's API, answering LATENCY seconds after a request arrives."""

    async def answer(request):
        due = time.monotonic() + LATENCY
        reply = web.json_response(fakes._system_one(await request.json(), fakes.Pick()))
        await asyncio.sleep(due - time.monotonic())
        return reply

    app = web.Application()
    app.router.add_post("/v1/systemone", answer)
    web.run_app(app, sock=listener, print=None)


@contextmanager
def judge_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.Process(target=serve_judge, args=(listener,))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()


@contextmanager
def empty_queue(backend):
    """The queue, its location, and a clock of the CPU that it takes here and in its server."""
    with tempfile.TemporaryDirectory() as folder:
        if backend == "SQLite":
            with open_queue(Settings(queue=f"{folder}/queue.db")) as queue:
                yield queue, queue.name, lambda: 0.0
        else:
            with RedisServer(folder) as server, open_queue(Settings(queue=server.url)) as queue:
                yield queue, server.url, lambda: redis_cpu(server)


def redis_cpu(server):
    used = server.command("INFO", "cpu")
    return used["used_cpu_user"] + used["used_cpu_sys"]


def ids():
    traces = [os.urandom(16).hex() for _ in range(BATCH // STEPS_A_TRACE)]
    return [(trace, os.urandom(8).hex()) for trace in traces for _ in range(STEPS_A_TRACE)]


def jobs():
    def evidence(span):
        return {"task": "Refund my order. " * 20, "history": ["The order was sent. " * 20] * 3, "step": span}

    return [
        Job(trace, span, "shop", "UNCERTAIN", "answer", "a final answer", round(random.random(), 2), evidence(span))
        for trace, span in ids()
    ], []


def charges():
    return [], [Charge(trace, span, 0.01) for trace, span in ids()]


def fill(queue, make, count, server_cpu):
    """CPU microseconds for each item, in this process and in the server."""
    here, before = 0.0, server_cpu()
    for _ in range(count // BATCH):
        batch = make()
        started = time.process_time()
        queue.put(*batch)
        here += time.process_time() - started
    return here / count * 1e6, (server_cpu() - before) / count * 1e6


def judge_for_a_while(queue, location, url):
    """Jobs a second once the worker is running, and its CPU milliseconds a job."""
    options = ["--judge", "jev", "--judge-url", url, "--queue", location]
    worker = subprocess.Popen([*COMMAND, "work", *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def reading():
        return queue.snapshot().states["done"][0], time.monotonic(), sum(psutil.Process(worker.pid).cpu_times()[:2])

    try:
        wait_for(lambda: reading()[0] > 50)
        before = reading()
        time.sleep(SECONDS)
        done, seconds, cpu = (end - start for start, end in zip(before, reading(), strict=True))
        return done / seconds, cpu / done * 1000
    finally:
        worker.terminate()
        worker.wait()


async def bare_calls(url):
    """The peer: the same calls with no queue, budget or results. Jobs a second, and CPU milliseconds a job."""
    questions, evidence, done = Rubric(Settings()).questions, jobs()[0][0].evidence, 0

    async def keep_asking():
        nonlocal done
        while time.monotonic() < started + SECONDS:
            await judge.ask_async(evidence, questions)
            done += 1

    async with Judge("jev", url=url) as judge:
        await judge.ask_async(evidence, questions)
        started, cpu = time.monotonic(), time.process_time()
        await asyncio.gather(*(keep_asking() for _ in range(CONCURRENCY)))
        return done / (time.monotonic() - started), (time.process_time() - cpu) / done * 1000


def main():
    ideal = CONCURRENCY / LATENCY
    puts = []
    print(f"otel-gate work: {LATENCY * 1000:g} ms judge, concurrency {CONCURRENCY}, so at most {ideal:g} jobs/s")
    print(f"{'queue':8}{'waiting':>9}{'jobs/s':>9}{'of ideal':>10}{'CPU ms/job':>12}")
    with judge_url() as url:
        rate, cpu = asyncio.run(bare_calls(url))
        print(f"{'none: bare calls':17}{rate:9.1f}{rate / ideal:10.0%}{cpu:12.2f}")
        for backend in ("SQLite", "Redis"):
            for count in (2_000, 100_000):
                with empty_queue(backend) as (queue, location, server_cpu):
                    for make in (jobs, charges):
                        puts.append((backend, make.__name__, count, *fill(queue, make, count, server_cpu)))
                    rate, cpu = judge_for_a_while(queue, location, url)
                print(f"{backend:8}{count:9,}{rate:9.1f}{rate / ideal:10.0%}{cpu:12.2f}", flush=True)
    print(f"\nput, in batches of {BATCH}; a job holds 1.7 KB")
    print(f"{'queue':8}{'item':9}{'count':>8}{'caller us':>11}{'server us':>11}{'a second on the busier core':>29}")
    for backend, item, count, here, server in puts:
        print(f"{backend:8}{item:9}{count:8,}{here:11.1f}{server:11.1f}{1e6 / max(here, server):29,.0f}")


if __name__ == "__main__":
    main()
