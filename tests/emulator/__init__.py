"""Runs the shipped .cu files on the CPU, behind the same interface as a GPU."""
