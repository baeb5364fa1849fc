"""The last resort: any exception as one line with a remedy."""

from .protocol import Failure

# torch raises a plain RuntimeError when a CPU or an Apple GPU runs out.
OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "cannot allocate memory")


def explain(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, MemoryError) or any(phrase in str(error).lower() for phrase in OUT_OF_MEMORY):
        return Failure("Memory ran out.", "Close other programs, or choose a smaller size or another device.")
    problem = f"Unexpected {type(error).__name__}: {str(error)[:300].rstrip('.')}."
    return Failure(problem, "Please report it, with the output of `stablematerials doctor`.")
