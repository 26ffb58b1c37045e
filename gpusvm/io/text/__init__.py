"""Compiled loops that read and write the numbers of LIBSVM's text files."""
