"""Small training runs that the framework tests repeat on gloo and on pycoll.

The modules import their frameworks, so tests import them on the ranks only.
"""
