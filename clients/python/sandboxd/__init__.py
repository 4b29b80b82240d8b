"""A client of sandboxd's API. It needs only the standard library, and threads may share it."""

from .client import Client, Policy
from .commands import Background, CommandFailed, Exit, Output, Result
from .sandbox import Ceilings, Diff, Sandbox
from .transport import Error, Json

__all__ = ["Background", "Ceilings", "Client", "CommandFailed", "Diff", "Error", "Exit", "Json",
           "Output", "Policy", "Result", "Sandbox"]
