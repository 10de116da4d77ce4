"""Telling a file's format from its first bytes. Its name decides only between kinds of text."""

import codecs
import csv
import re
from enum import Enum

HEAD = 8192  # how many bytes `detect` wants


class Format(str, Enum):
    """The values are stored in traces."""

    ZIP = "zip"  # torch.save and .npz among them
    TAR = "tar"
    COMPRESSED = "compressed"
    PICKLE = "pickle"  # and what torch.save wrote before torch 1.6
    SAFETENSORS = "safetensors"
    NPY = "npy"
    TENSORBOARD = "tensorboard"
    SQLITE = "sqlite"
    MATLAB = "matlab"
    PDF = "pdf"
    SVG = "svg"
    JSON = "json"  # one value, or one on each line
    CSV = "csv"
    TEXT = "text"
    BYTES = "bytes"

    @property
    def is_text(self) -> bool:
        return self in (Format.SVG, Format.JSON, Format.CSV, Format.TEXT)


_SIGNATURES = {
    Format.ZIP: rb"PK\x03\x04",
    Format.COMPRESSED: rb"\x1f\x8b\x08|BZh[1-9]1AY|\xfd7zXZ\x00",
    Format.NPY: rb"\x93NUMPY",
    Format.SQLITE: rb"SQLite format 3\x00",
    Format.MATLAB: rb"MATLAB \d\.\d MAT-file",
    Format.PDF: rb"%PDF-",
    Format.TAR: rb".{257}ustar(\x0000|  \x00)",
    Format.TENSORBOARD: rb".{12,40}brain\.Event:",
    Format.SAFETENSORS: rb'.{4}\x00{4}\{["}]',
    Format.PICKLE: rb"\x80[\x02-\x05]",
}
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*([\[\]{"]|(-?[\d.eE+-]+|true|false|null|NaN)\s*[,\]]))')
_NUMBER = re.compile(r"(?<![^\s,;|\"'])[-+]?\.?\d")


def detect(head: bytes, name: str) -> Format:
    for found, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return found
    text = _as_text(head)
    if text is None:
        return Format.BYTES
    if name.lower().endswith((".csv", ".tsv")):
        return Format.CSV
    if _JSON.match(text):
        return Format.JSON
    if text.startswith(("<?xml", "<svg")) and "<svg" in text:
        return Format.SVG
    return Format.CSV if _is_table(text) else Format.TEXT


def _as_text(head: bytes) -> str | None:
    try:
        return None if b"\0" in head else codecs.getincrementaldecoder("utf-8-sig")().decode(head)
    except UnicodeDecodeError:
        return None


def is_heading(line: str) -> bool:
    """Whether a table's first line names its columns: no word of it begins as a number."""
    return bool(line.strip()) and not _NUMBER.search(line)


def delimiter(line: str) -> str:
    return max(",\t;", key=line.count)


def _is_table(text: str) -> bool:
    lines = text.split("\n")[:-1][:20]
    if len(lines) < 2 or not is_heading(lines[0]):
        return False
    try:
        widths = {len(row) for row in csv.reader(lines, delimiter=delimiter(lines[0]))}
    except csv.Error:
        return False
    return len(widths) == 1 and widths != {1}
