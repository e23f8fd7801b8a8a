"""From the surveys of a whole file to how each column is read, and the notes that say so."""
