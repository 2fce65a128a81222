"""The results as a Markdown table and a chart."""

import numpy as np

OURS, HINTED, BASELINE = "gradcore plain", "gradcore compile", "torch eager"
AUTOCAST = "gradcore autocast"
#: What a CPU is timed on by default, with the speeds that are aimed at: times eager PyTorch, and the fastest peer.
GOALS = {
    "housing": (10, 1.3),
    "mnist": (6, 1.5),
    "odd": (8, 2),
    "wide": (None, 1.25),
    "conv": (None, 1.8),
    "gpt-256": (None, 2.5),
    "lstm": (None, 2),
    "heat": (3.5, 1.3),
    "ppo": (7, None),
    "adamw": (None, 1),
    "one-row": (3, None),
}
SCRIPT_GOAL = 8


def speedups(result, name):
    """Against default eager PyTorch, round by round."""
    return np.array(result["seconds"][BASELINE]) / np.array(result["seconds"][name])


def fastest_peer(result):
    peers = [name for name in result["seconds"] if not name.startswith("gradcore")]
    return min(peers, key=lambda name: np.median(result["seconds"][name]))


def _spread(ratios):
    low, middle, high = np.percentile(ratios, [0, 50, 100])
    return f"**{middle:.2f}** ({low:.2f}–{high:.2f})"


def _duration(seconds):
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"


def row(job, result, with_goals):
    peer, step = fastest_peer(result), np.median(result["seconds"][OURS])
    against_peer = _spread(speedups(result, OURS) / speedups(result, peer))
    share = f"{result['limit'] / step:.0%}" if result["limit"] else ""
    hinted = f"{np.median(speedups(result, HINTED)):.2f}" if HINTED in result["seconds"] else ""
    goals = [f"{goal or ''}" for goal in GOALS.get(job if with_goals else None, (None, None))]
    ours = speedups(result, OURS)
    cells = [job, _duration(step), _spread(ours), goals[0], against_peer, goals[1], peer, share, hinted]
    halved = f"{np.median(speedups(result, AUTOCAST) / ours):.2f}" if AUTOCAST in result["seconds"] else ""
    return f"| {' | '.join(cells)} | {halved} |"


def script_row(ours, theirs):
    return f"| the housing script | {ours:.1f} s | **{theirs / ours:.2f}** | {SCRIPT_GOAL} | | | | | | |"


HEADER = """\
| workload | step | × eager PyTorch | goal | × fastest peer | goal | peer | of the limit | `compile` | `autocast` |
|---|--:|---|--:|---|--:|---|--:|--:|--:|"""


def chart(results, path):
    from matplotlib.figure import Figure

    names = [OURS, HINTED, "torch fused", "torch compile", "jax jit", "jax scan"]
    colours = ["#c2410c", "#fdba74", "#94a3b8", "#475569", "#99d5cf", "#0f766e"]
    figure = Figure(figsize=(11, 4), layout="constrained")
    axes, width = figure.subplots(), 0.84 / len(names)
    for n, (name, colour) in enumerate(zip(names, colours, strict=True)):
        heights = [np.median(speedups(r, name)) if name in r["seconds"] else np.nan for r in results.values()]
        places = np.arange(len(results)) + (n - (len(names) - 1) / 2) * width
        axes.bar_label(axes.bar(places, heights, width, label=name, color=colour), fmt="%.1f", fontsize=6.5)
    axes.axhline(1, color="black", linewidth=0.7)
    axes.set_xticks(range(len(results)), list(results))
    axes.set_ylabel("speed, with default eager PyTorch as 1")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=3, loc="upper right")
    figure.savefig(path, dpi=110)
