"""What people see. It handles plain records."""
