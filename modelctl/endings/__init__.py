"""Why a response ended, and length statistics."""
