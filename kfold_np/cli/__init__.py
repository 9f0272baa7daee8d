"""The command line. Each command's module has `add_arguments` and `run_command`."""
