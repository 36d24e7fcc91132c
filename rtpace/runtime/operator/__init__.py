"""What processes and their operator say to each other: statuses, claims and orders."""
