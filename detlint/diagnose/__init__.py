"""What joins the static analysis to a recorded run."""
