"""Tools for looking inside a compilation. The compiler imports nothing from here."""
