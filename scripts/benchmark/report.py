"""The results, as a table or as JSON."""

import json
from statistics import median

from .side import Sample

Results = dict[str, dict[str, list[Sample]]]  # workload, then side, then one sample a run

SIDES = ("peer", "pawl", "ceiling")
SPEEDS = {"rows_per_s": ("rows/s", ",.0f"), "p50_ms": ("p50 ms", ".1f"), "p99_ms": ("p99 ms", ".1f")}
HEADER = ["workload", "side", "measure", "median", "min - max", "CPU s/M rows", "peak RSS MiB", "pawl/peer"]


def medians(samples: list[Sample]) -> Sample:
    return {measure: median(sample[measure] for sample in samples) for measure in samples[0]}


def ratios(sides: dict[str, list[Sample]]) -> Sample:
    pawl, peer = medians(sides["pawl"]), medians(sides["peer"])
    return {measure: pawl[measure] / peer[measure] for measure in pawl if peer[measure]}


def as_json(setting: dict[str, object], results: Results) -> str:
    workloads = {
        workload: {side: {"median": medians(samples), "runs": samples} for side, samples in sides.items()}
        | {"pawl_over_peer": ratios(sides)}
        for workload, sides in results.items()
    }
    return json.dumps({**setting, "workloads": workloads}, indent=2)


def as_table(setting: dict[str, object], results: Results) -> str:
    rows = [HEADER]
    for workload, sides in results.items():
        for side in (side for side in SIDES if side in sides):
            middle, ratio = medians(sides[side]), ratios(sides) if side == "pawl" else {}
            for measure in (measure for measure in SPEEDS if measure in middle):
                label, style = SPEEDS[measure]
                values = [sample[measure] for sample in sides[side]]
                spread = f"{min(values):{style}} - {max(values):{style}}"
                rows.append(
                    [workload, side, label, f"{middle[measure]:{style}}", spread]
                    + [cell(middle, "cpu_s_per_million", ".1f"), cell(middle, "peak_rss_mib", ",.0f")]
                    + [cell(ratio, measure, ".2f")]
                )
    return "\n".join([", ".join(f"{key}: {value}" for key, value in setting.items()), "", aligned(rows, "<<<>>>>>")])


def aligned(rows: list[list[str]], alignments: str) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join(
        "  ".join(f"{text:{align}{width}}" for text, align, width in zip(row, alignments, widths)).rstrip()
        for row in rows
    )


def cell(sample: Sample, measure: str, style: str) -> str:
    return format(sample[measure], style) if measure in sample else ""
