"""The options and the results folder that the benchmarks share."""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

import mbrl
from mbrl.core.tables import save_csv


@dataclass
class Bench:
    """Finished runs are kept in `folder`, so that a stopped benchmark resumes."""

    folder: Path
    quick: bool
    jobs: int
    parts: list[str]
    most_seeds: int = sys.maxsize

    @classmethod
    def from_command_line(cls, name, description, parts):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
        parser.add_argument(
            "--quick", action="store_true", help="a small run, to see that it works"
        )
        parser.add_argument("--jobs", type=int, default=-1, help="processes; one a core by default")
        parser.add_argument("--seeds", type=int, default=sys.maxsize, help="run at most so many")
        parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
        options = parser.parse_args()
        if unknown := set(options.parts) - set(parts):
            parser.error(f"unknown parts: {', '.join(unknown)}")
        folder = options.out / (f"{name}-quick" if options.quick else name)
        return cls(folder, options.quick, options.jobs, options.parts or list(parts), options.seeds)

    def study(self, name, experiment, seeds, settings=None):
        """Run a study, on one seed in quick mode, and save its table."""
        results = mbrl.study(
            experiment,
            1 if self.quick else min(seeds, self.most_seeds),
            settings,
            folder=self.folder / name,
            jobs=self.jobs,
        )
        save_csv(self.folder / f"{name}.csv", results.table)
        return results


def show(title, table):
    print(f"\n{title}\n{table.to_string(index=False, float_format='{:.3g}'.format)}", flush=True)


def main(name, description, parts):
    """Run those of `parts`, functions of a `Bench`, that the command line names."""
    by_name = {part.__name__: part for part in parts}
    bench = Bench.from_command_line(name, description, by_name)
    for part in bench.parts:
        by_name[part](bench)
