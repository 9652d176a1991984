"""Work on a whole store. All of it is safe while servers run."""
