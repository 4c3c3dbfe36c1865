"""What a process of the job leaves for the launcher of `samebits capture`.

A draft is a folder with a file for each storage, and a journal with one JSON object on each line.
An object has one of the keys below. The recorder imports this module in the user's own Python, so
it uses only the standard library.
"""

DRAFT_SUFFIX = ".draft"
JOURNAL = "journal"

OP = "op"  # a `CapturedOp` with its `number`, but with no name yet. Its flags are written out.
LEFT_OUT = "left_out"  # a `LeftOut` with its `number`. It replaces an op of the same number.
PROCESS = "process"  # its rank, its torch, the steps that it took, and the calls of each number

TOO_LARGE = "is too large for --max-size"
