"""One C99 file, written from the compiler's program."""
