"""Arrays on disk: how they are cut into blocks and unpacked, and whether they are whole."""
