"""The long-running host: sources in, store and sinks out."""
