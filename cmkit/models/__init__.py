"""Models on disk: the file format, and the repository in a state folder."""
