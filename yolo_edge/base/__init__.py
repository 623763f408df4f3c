"""What every part uses: errors, files, the rule for outputs, and the console."""
