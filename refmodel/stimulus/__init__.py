"""Where a set's inputs come from: generators, or the user's files."""
