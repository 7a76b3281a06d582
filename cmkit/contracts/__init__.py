"""What a plugin and the core promise each other. Authors import these names from `cmkit`."""
