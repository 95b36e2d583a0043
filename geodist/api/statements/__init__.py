"""What `db.sql` does with each kind of statement. `geodist.sql` makes the plans."""
