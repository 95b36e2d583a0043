"""What runs on the workers outside queries: users' functions, zones and status reports."""
