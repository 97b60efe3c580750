"""One file per verb: parse, call, render. Nothing else prints."""
