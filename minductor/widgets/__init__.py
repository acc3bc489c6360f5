"""The explorer shows a trace as something to click on, in a notebook or in a file of its own.

Each view has a Python module here that turns a trace into plain data, and a JavaScript module in
`static/` that draws it. Start reading at `explorer.py` and `static/explorer.js`.
"""
