"""Gives the notebooks the explorer's count of the bytes that a graph reads and writes."""

from ..debug.traffic import bytes_moved as bytes_moved
