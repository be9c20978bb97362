"""Seeded programs of about 20 calls, each checked against a NumPy model.

- program.py writes what all ranks share: the groups, the calls and at most one fault.
- model.py gives each call's inputs and right results.
- script.py makes one rank's own choices, and lays out its memory.
- on_mpi.py runs a script from Python on a real rank; on_loopback.py runs all of a program's through
  the C API, with ranks as threads.
- judge.py says what either got wrong.
- planted.c has faults for them to find.

With tests/ on PYTHONPATH, `python -m random_programs SEED 1` runs one again; see __main__.py.
"""
