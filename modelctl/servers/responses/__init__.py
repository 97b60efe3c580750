"""What a server's record says about the responses that it gave."""
