"""Formats benchmark results as rows of a Markdown table."""

from dataclasses import astuple, dataclass

TABLE_HEADER = (
    "| Workload | shunt | Baseline | Baseline result | Ratio | Target | Notes |\n"
    "|---|---|---|---|---|---|---|"
)


@dataclass(frozen=True)
class Measurement:
    """One table row, with a field for each column of TABLE_HEADER."""

    workload: str
    shunt_result: str
    baseline_name: str = ""
    baseline_result: str = ""
    ratio: str = ""
    target: str = ""
    notes: str = ""

    def __str__(self) -> str:
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in astuple(self)) + " |"


def format_duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.1f} s"
    return f"{seconds * 1000:.{2 if seconds < 0.001 else 0}f} ms"


def _format_ratio_and_target(ratio: float, target_ratio: float | None) -> tuple[str, str]:
    return f"{ratio:.2f}x", "" if target_ratio is None else (
        f"{target_ratio:g}x, {'met' if ratio >= target_ratio else 'missed'}"
    )


def compare_durations(
    workload: str,
    shunt_seconds: float,
    baseline_name: str,
    baseline_seconds: float,
    target_ratio: float | None = None,
    notes: str = "",
) -> Measurement:
    """Returns a row whose ratio is baseline_seconds / shunt_seconds: above 1, shunt is faster."""
    return Measurement(
        workload,
        format_duration(shunt_seconds),
        baseline_name,
        format_duration(baseline_seconds),
        *_format_ratio_and_target(baseline_seconds / shunt_seconds, target_ratio),
        notes,
    )


def compare_rates(
    workload: str,
    shunt_rate: float,
    baseline_name: str,
    baseline_rate: float,
    target_ratio: float | None = None,
    notes: str = "",
) -> Measurement:
    """Returns a row whose ratio is shunt_rate / baseline_rate: above 1, shunt is faster."""
    return Measurement(
        workload,
        f"{shunt_rate:,.0f}/s",
        baseline_name,
        f"{baseline_rate:,.0f}/s",
        *_format_ratio_and_target(shunt_rate / baseline_rate, target_ratio),
        notes,
    )
