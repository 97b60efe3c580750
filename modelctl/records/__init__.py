"""What a server records about its responses: counts and endings, never text."""
