"""Reading saved responses, and saying why each one ended."""
