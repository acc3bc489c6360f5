"""Holds the drawings that belong to one chapter, in a file named after it."""
