"""The last resort: any exception as one line with a remedy."""

from . import disk
from .errors import Failure

# torch raises a plain RuntimeError when a CPU or an Apple GPU runs out. 1455 is Windows' full
# paging file.
OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "cannot allocate memory",
    "not enough memory",
    "can't start new thread",  # No room for its stack.
    "bad_alloc",
    "alloc_failed",  # cuBLAS and cuDNN.
    "allocation_failed",  # cuDNN 9.
    "allocfailed",  # MIOpen, on a Radeon.
    "error_out_of_",  # Intel's: of resources, of device memory, or of host memory.
    "invalid buffer size",  # Metal.
    "error 1455",
    "paging file",
)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or any(
        phrase in str(error).lower() for phrase in OUT_OF_MEMORY
    )


def explain(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if is_out_of_memory(error):
        return Failure(
            "Memory ran out.",
            "Close other programs, make fewer or smaller materials, or change the device.",
        )
    if isinstance(error, OSError) and error.errno in disk.FULL + disk.FORBIDDEN:
        return disk.failure(f"Cannot use {error.filename or 'the disk'}", error, "choose another")
    problem = f"Unexpected {type(error).__name__}: {str(error)[:300].rstrip('.')}."
    return Failure(problem, "Please report it, with the output of `stablematerials doctor`.")
