"""Helpers for the notebooks. The compiler imports nothing from here.

`listing` shows the package's own source, `timing` and `traffic` measure a compiled function, and
`pictures` draws. They need the `course` extra, so this file imports none of them.
"""
