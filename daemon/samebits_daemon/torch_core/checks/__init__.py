"""What the checks compute. `runner/checks` runs this code on a case, and reproducers copy it."""
