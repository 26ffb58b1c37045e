"""The ``gpusvm`` command. Each subcommand is a module with ``parser()`` and ``run(options)``."""
