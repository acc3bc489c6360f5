"""How many bytes a compiled graph moves to and from memory: the model that the explorer uses."""

from ..debug.traffic import bytes_moved as bytes_moved
