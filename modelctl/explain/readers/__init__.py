"""One reader for each tool whose saved output `explain` takes."""
