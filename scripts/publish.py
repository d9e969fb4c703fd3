"""Print the rows that time_to_quality.py stored as Markdown tables, and draw loss against time.

python scripts/publish.py RESULTS.jsonl [PLOT.svg]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter
from time_to_quality import read_results


def compute_geometric_mean(values):
    return np.exp(np.log(values).mean())


def format_markdown(frame, format_value):
    lines = [["", *frame.columns], ["---"] * (frame.shape[1] + 1)]
    lines += [
        [name, *("" if pd.isna(v) else format_value(v) for v in row)]
        for name, row in frame.iterrows()
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def pivot_by_table(rows, column, aggregate):
    return rows.pivot_table(column, "table", "contender", aggregate, sort=False)


def plot_scores(rows, path):
    points = rows.groupby("contender", sort=False).agg(
        {"seconds": "mean", "score": compute_geometric_mean}
    )
    figure = Figure((7.5, 4), layout="constrained")
    axes = figure.subplots()
    for name, line in points.groupby(
        points.index.str.partition("@").get_level_values(0), sort=False
    ):
        line = line.sort_values("seconds")
        axes.plot(line["seconds"], line["score"], "o-" if "distopt" in name else "s", label=name)
    axes.set(xscale="log", xlabel="seconds", ylabel="test loss over default LightGBM's")
    axes.set_xticks([3, 6, 20, 60])
    axes.minorticks_off()
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("plot", type=Path, nargs="?")
    args = parser.parse_args()
    rows = pd.DataFrame(read_results(args.results))
    default_losses = rows[rows["contender"] == "default"].set_index(["table", "seed"])["loss"]
    rows["score"] = (
        rows["loss"] / default_losses[list(zip(rows["table"], rows["seed"], strict=True))].array
    )
    tuned = rows[rows["contender"] != "default"]

    scores = pivot_by_table(tuned, "score", compute_geometric_mean)
    scores.loc["**geometric mean**"] = scores.apply(compute_geometric_mean)
    print(format_markdown(scores, "{:.4f}".format))
    print(format_markdown(pivot_by_table(rows, "loss", "mean"), "{:.5g}".format))
    summary = tuned.groupby("contender", sort=False).agg(
        runs=("seconds", "size"),
        mean_seconds=("seconds", "mean"),
        max_seconds=("seconds", "max"),
        max_foreign_cpu_seconds=("foreign_cpu_seconds", "max"),
        max_worker_megabytes=("worker_megabytes", "max"),
    )
    print(format_markdown(summary, "{:.4g}".format))
    if args.plot:
        plot_scores(tuned, args.plot)


if __name__ == "__main__":
    main()
