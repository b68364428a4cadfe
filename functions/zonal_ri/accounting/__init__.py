"""What counts, and why. Pure: no AWS calls and no clock."""
