"""The file that holds one dump, shared by the writer and the reader. docs/dumps.md describes it."""

import json
import math
import struct

from detlint.runtime.store.layout import DUMP_SUFFIX, Form

DUMP_FORMAT = 1
VERSION_KEY = "detlint_format"
TENSOR_KEY = "value"
TEXT = "text"  # in place of a dtype: UTF-8
RETURNED = "returned"  # the name under which `assert_reproducible` dumps a function's result
HEADER_LENGTH = struct.Struct("<Q")

# torch's and NumPy's name for a dtype, and the name that safetensors has for it.
DTYPES = {
    "bool": "BOOL",
    "uint8": "U8",
    "uint16": "U16",
    "uint32": "U32",
    "uint64": "U64",
    "int8": "I8",
    "int16": "I16",
    "int32": "I32",
    "int64": "I64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float16": "F16",
    "bfloat16": "BF16",
    "float32": "F32",
    "float64": "F64",
    TEXT: "U8",
}


def file_name(pid: int, started: int, number: int) -> str:
    return f"{pid}-{started}-{number}{DUMP_SUFFIX}"


def tensor_entry(form: Form, size: int) -> dict[str, object]:
    return {"dtype": DTYPES[form.dtype], "shape": list(form.shape), "data_offsets": [0, size]}


def header(form: Form, size: int) -> bytes:
    metadata = {VERSION_KEY: str(DUMP_FORMAT), "name": form.name}
    text = json.dumps({"__metadata__": metadata, TENSOR_KEY: tensor_entry(form, size)}).encode()
    padded = text.ljust(math.ceil(len(text) / 8) * 8)  # so that the data can be mapped aligned
    return HEADER_LENGTH.pack(len(padded)) + padded
