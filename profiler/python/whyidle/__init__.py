"""Says how long each GPU sat idle, what it was waiting for, and what a fix would gain."""

from ._magic import load_ipython_extension, register_in_running_ipython
from ._profile import Profile, load
from ._program import Error
from ._recorder import profile
from ._steps import step

__all__ = ["Error", "Profile", "load", "load_ipython_extension", "profile", "step"]

register_in_running_ipython()
