"""One thin module a command. Heavy imports wait until the arguments are parsed."""
