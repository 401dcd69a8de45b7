"""The `spikewright` command."""
