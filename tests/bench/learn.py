"""`otel-gate learn` beside scikit-learn's TF-IDF and logistic regression, on the same queue of answered steps.

usage: python -m tests.bench.learn [ANSWERS]
"""

import random
import shutil
import sys
import tempfile
from multiprocessing import Process
from pathlib import Path

from otel_gate.settings import Settings
from otel_gate.store import open_queue
from tests.bench.commands import BIN, measured
from tests.ranking.agents import clerk, dispatcher, label_all, librarian, runs_of, store

ANSWERS_A_RUN = 1.83  # on average, over the three agents

# It fits once, on four fifths, and scores the rest. `learn` does that, and then fits again on everything.
PEER = """
import sys
from itertools import islice
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from otel_gate.conversations.threads import thread_of
from otel_gate.settings import Settings
from otel_gate.store import open_queue

documents, failed = [], []
with open_queue(Settings(queue=sys.argv[1])) as queue:
    conversations = queue.conversations()
    while page := list(islice(conversations, 200)):
        texts = queue.texts(page)
        for each in page:
            for step in each.steps:
                thread = thread_of(each, step.id)
                own = [place for place, line in enumerate(thread) if line.step == step.id]
                lines = thread[own[0] * (sys.argv[2] == "own") : own[-1] + 1]
                documents.append(" ".join(f"{line.tool} {texts[line.digest]}" for line in lines))
                failed.append(step.outcome == "fail")
rows, split = TfidfVectorizer(min_df=5).fit_transform(documents), len(failed) * 4 // 5
model = LogisticRegression().fit(rows[:split], failed[:split])
print(roc_auc_score(failed[split:], model.decision_function(rows[split:])))
"""


def fill(path, answers):
    """In a process of its own, as a child's peak memory starts from its parent's."""
    settings, faults = Settings(queue=str(path), queue_megabytes=5000), set()
    for seed in range(round(answers / ANSWERS_A_RUN / 300)):
        runs = []
        for number, agent in enumerate((librarian, clerk, dispatcher)):
            some, failing = runs_of(agent, 100, 3 * seed + number)
            runs, faults = runs + some, faults | failing
        random.Random(seed).shuffle(runs)
        store(runs, settings)
    with open_queue(settings) as queue:
        label_all(queue, lambda step: step.span_id in faults)
        print(f"{queue.read(lambda tx: tx.row('SELECT count(*) FROM labels'))[0]:,} answers")


def main(answers=50_000):
    with tempfile.TemporaryDirectory() as folder:
        queue, copy = Path(folder) / "queue.db", Path(folder) / "copy.db"
        (filling := Process(target=fill, args=(queue, answers))).start()
        filling.join()
        shutil.copy(queue, copy)  # a second `learn` on one queue would have nothing new to fit
        commands = {
            "otel-gate learn": [BIN / "otel-gate", "learn", "--queue", copy],
            "scikit-learn, each step with what came before": [sys.executable, "-c", PEER, queue, "all"],
            "scikit-learn, each step's own text alone": [sys.executable, "-c", PEER, queue, "own"],
        }
        for name, (seconds, megabytes) in zip(commands, measured(*commands.values(), rounds=1), strict=True):
            print(f"{name:<48}{seconds:6.1f} CPU seconds{megabytes:6.0f} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
