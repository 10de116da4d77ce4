"""One file for each kind of repair. Each offers its variants, the most natural first."""
