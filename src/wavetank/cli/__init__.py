"""The `wavetank` command. Each subcommand is the `command` of the module with its name."""

try:
    from wavetank.cli.commands import COMMANDS, main
except KeyboardInterrupt:  # nothing that could answer Ctrl-C has been loaded yet
    raise SystemExit(130) from None

__all__ = ["COMMANDS", "main"]
