"""The command line. Each command is a module with a `command`, imported only when it is used."""
