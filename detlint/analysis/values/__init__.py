"""What an expression is: its kind, dtype and device, and how sure that is."""
