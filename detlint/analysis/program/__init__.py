"""Questions about a whole program that several families of rules ask."""
