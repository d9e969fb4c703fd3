"""The code that a model directory carries verbatim, as its `runtime` package.

It runs on Python 3.11 with numpy, pandas and LightGBM alone. Its modules import each other by
relative imports, because `loader` imports the package under another name.
"""
