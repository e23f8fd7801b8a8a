"""How a model goes on after its last row: its curves in time, and the growth of its intervals."""
