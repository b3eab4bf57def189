"""A workload's figures and ratios, in the form that is printed, saved and plotted."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench.harness import Workload

Result = dict[str, Any]


def summarise(workload: Workload, samples: dict[str, list[float]], **conditions: object) -> Result:
    comparisons = {}
    for comparison in workload.comparisons:
        subject, baseline = comparison.subject, comparison.baseline
        if subject in samples and baseline is None:
            comparisons[subject] = {**asdict(comparison), "values": samples[subject]}
        elif subject in samples and baseline in samples:
            # Within a round, where both met the machine in about the same state.
            pairs = zip(samples[subject], samples[baseline], strict=True)
            ratios = [ours / theirs for ours, theirs in pairs]
            comparisons[f"{subject} / {baseline}"] = {**asdict(comparison), "values": ratios}
    return {
        "title": workload.title,
        "unit": workload.unit,
        **conditions,
        "samples": samples,
        "comparisons": comparisons,
    }


def merge_into(file: Path, name: str, result: Result) -> None:
    """Replaces only what was measured again. A ratio is never made from two runs' figures."""
    results = json.loads(file.read_text()) if file.exists() else {}
    earlier = results.get(name, {})
    results[name] = result | {
        part: earlier.get(part, {}) | result[part] for part in ("samples", "comparisons")
    }
    file.write_text(json.dumps(results, indent=2) + "\n")
