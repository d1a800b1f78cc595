"""One self-contained HTML page about a vector set."""

from refmodel.report.page import write_report

__all__ = ["write_report"]
