"""From one unlimited trace for each prompt to the accuracy at every thinking budget."""
