"""Tables: reading them as people save them, and turning their columns into a model's inputs and targets."""
