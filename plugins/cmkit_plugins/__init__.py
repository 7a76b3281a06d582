"""First-party plugins, one folder each, registered by entry point like any other."""
