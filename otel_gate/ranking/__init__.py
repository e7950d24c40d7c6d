"""What judging costs, and what is most worth judging."""
