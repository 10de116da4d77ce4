"""What the records of `--syncs` hold. docs/trace-format.md describes them."""

from enum import Enum

COUNTING_FACT = "syncs"  # the process counted them
ACCELERATOR_FACT = "syncs-on"  # and had a tensor on this type of device
COMPILED_FACT = "syncs-compiled"  # and ran compiled code, whose transfers are not seen

WIDENED_FROM = " from "  # in a form's dtype, before the dtype that the data had on the host


class SyncKind(str, Enum):
    """Why the host waited, or what was copied. It is the `name` of the record's form."""

    READ = "read"  # a value is brought into Python
    BRANCH = "branch"  # likewise, for its truth
    SHAPE = "shape"  # the size of a result depends on values
    SYNCHRONIZE = "synchronize"
    DOWNLOAD = "download"
    UPLOAD = "upload"
    IMPLICIT_UPLOAD = "implicit-upload"  # of Python's numbers, or of an index on the host
