"""Networks: the immutable graph, its TOML file, `--set`, and the built-in ones."""

from refmodel.network.file import BUILT_IN, load, save
from refmodel.network.graph import Maps, Network
from refmodel.network.running import run

__all__ = ["BUILT_IN", "Maps", "Network", "load", "run", "save"]
