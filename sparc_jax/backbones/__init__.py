"""What every model offers, its folder and card, and loading by name. It imports no backbone."""
