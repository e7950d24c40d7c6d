"""What is kept of a conversation's content, and what a judge reads of it."""
