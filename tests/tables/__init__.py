"""The tables that drive the tests: a module here with `CASES` gets every check in tests/test_tables.py."""
