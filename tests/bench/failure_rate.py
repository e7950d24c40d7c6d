"""How often the failure rate's interval covers the truth, and how often releases differ, by seeded simulation."""

import statistics
import sys
import tempfile
from pathlib import Path

from tests.ranking import simulation


def report_coverage(name, readings):
    estimated = [each for each in readings if each.rate.estimate is not None]
    error = statistics.mean(each.rate.estimate - each.truth for each in estimated)
    width = statistics.median(each.rate.high - each.rate.low for each in readings)
    sampled = statistics.median(each.rate.sampled for each in readings)
    covered = f"{sum(each.is_covered for each in readings)} of {len(readings)} covered"
    print(f"{name}: {covered}, median width {width:.3f}, median sample {sampled:g}", end="; ")
    print(f"mean error {error:+.4f} over {len(estimated)} estimates", flush=True)


def main(seeds):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        runs = [simulation.troubled(1000 + seed, folder) for seed in range(seeds)]
        for place, kind in enumerate(("Calm", "Shed", "Stopped worker")):
            report_coverage(kind, [each for readings, _ in runs for each in readings[3 * place : 3 * place + 3]])
        report_coverage("All services and releases", [whole for _, whole in runs])
        runs = [simulation.identical(2000 + seed, folder, count=4) for seed in range(seeds)]
        changes = [change for own, _ in runs for change in own]
        print(f"Identical releases: {len(changes) - changes.count('unclear')} of {len(changes)} differ", flush=True)
        runs = [simulation.rising(3000 + seed, folder) for seed in range(seeds)]
        print(f"2% to 17%: {sum(changes == ['worse'] for changes, _ in runs)} of {len(runs)} read worse")
        report_coverage("Large samples", [each for _, readings in runs for each in readings])


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 30)
