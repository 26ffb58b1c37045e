"""What any layer needs of the process: threads, memory, and the compiler with its cache."""
