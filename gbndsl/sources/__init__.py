"""Bytes from a folder, a git revision or an editor buffer, and bytes safely back to disk."""

from gbndsl.sources.reading import Folder, Overlay, Source, decode, decompress, resolve
from gbndsl.sources.writing import replacing, write_text

__all__ = [
    "Folder",
    "Overlay",
    "Source",
    "decode",
    "decompress",
    "replacing",
    "resolve",
    "write_text",
]
