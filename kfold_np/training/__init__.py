"""The training loop: from resolved settings to the objects of `core`, and to files."""
