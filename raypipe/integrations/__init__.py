"""What particular trainers need, a file for each."""
