"""Migration only: report pickles of version 0 name `cbp._tables._report.Report`."""

from cbp._train._report import Report

__all__ = ["Report"]
